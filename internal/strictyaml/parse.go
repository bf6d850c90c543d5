// Package strictyaml reads YAML that people write into structs. It refuses what
// it doesn't know, says where and what to do, and bounds its work on any input.
//
// A field's tags give its key, its description, and whether it is "required",
// "unsupported" or, for a list, "filled". Its type is a Scalar, a Choice, a
// map[string]Text, or an Item, slice or struct of these. A slice or struct may
// have a Check method. A key that a file leaves out keeps its zero value.
package strictyaml

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// The limits of one file.
const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 4 << 20

	maxMarks    = 500_000
	maxBlanks   = 1000
	maxMerges   = 256
	maxAnchors  = 1000
	maxDepth    = 16
	maxKeys     = 256     // in one mapping
	maxKey      = 320     // bytes
	maxText     = 8192    // bytes
	maxAliased  = 100_000 // values that aliases stand for
	maxExpanded = 2 * MaxBytes
	maxProblems = 20
)

// Key is a key that a file uses, and the line of its first use.
type Key struct {
	Path string
	Line int
}

// Format is a kind of file, as messages speak of it.
type Format struct {
	// Noun is what a file holds, such as "policy".
	Noun string
	// IfEmpty is the remedy for a file with no content. Without it, such a file is valid.
	IfEmpty string
	// IfLarge is the remedy for a file that is too large.
	IfLarge string
	// ToShare continues the advice against YAML's merge keys.
	ToShare string
}

// Decode reads data into a T, and lists the keys that it uses. The error has a
// line for each problem, in the form "FILE:LINE: what is wrong; what to do".
// The T then holds what could be read.
func Decode[T any](f Format, file string, data []byte) (*T, []Key, error) {
	value := new(T)
	if len(data) > MaxBytes {
		return value, nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB; %s", file, MaxBytes>>20, f.IfLarge)
	}
	text, p := plainText(data)
	if p != nil {
		return value, nil, p.in(file)
	}
	root, p := f.syntaxTree(text)
	switch {
	case p != nil:
		return value, nil, p.in(file)
	case root == nil && f.IfEmpty != "":
		return value, nil, problemAt(1, "the file has no %s; %s", f.Noun, f.IfEmpty).in(file)
	case root == nil:
		return value, nil, nil
	}
	d := &decoder{noun: f.Noun, anchors: map[string]ast.Node{}, used: map[string]bool{}, fields: map[reflect.Type][]Field{}}
	d.decode(root, reflect.ValueOf(value).Elem(), "")
	var errs []error
	for _, p := range d.problems {
		errs = append(errs, p.in(file))
	}
	return value, d.keys, errors.Join(errs...)
}

// problem is a fault at a line of a file.
type problem struct {
	line    int
	message string
}

func problemAt(line int, format string, args ...any) *problem {
	return &problem{max(line, 1), fmt.Sprintf(format, args...)}
}

func (p *problem) in(file string) error { return fmt.Errorf("%s:%d: %s", file, p.line, p.message) }

// clip shortens text for a message.
func clip(text string) string {
	const limit = 120
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
