package document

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

// Parse reads the policy in data. Its error has a line for each problem, in
// the form "FILE:LINE: what is wrong; what to do".
func Parse(file string, data []byte) (*Document, []Key, error) {
	if len(data) > MaxBytes {
		return nil, nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB; split it, and join the parts with extends", file, MaxBytes>>20)
	}
	text, p := plainText(data)
	if p != nil {
		return nil, nil, p.in(file)
	}
	root, p := syntaxTree(text)
	if p != nil {
		return nil, nil, p.in(file)
	}
	doc, d := decodeDocument(root)
	if len(d.problems) == 0 {
		return doc, d.keys, nil
	}
	var errs []error
	for _, p := range d.problems {
		errs = append(errs, p.in(file))
	}
	return nil, nil, errors.Join(errs...)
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

// DeclaredName returns the name that data gives its policy, even if the
// policy has other problems. It is empty if data isn't a policy.
func DeclaredName(data []byte) string {
	text, p := plainText(data)
	if p != nil || len(data) > MaxBytes || !strings.Contains(text, "palisade/") {
		return ""
	}
	root, p := syntaxTree(text)
	if p != nil {
		return ""
	}
	doc, _ := decodeDocument(root)
	return string(doc.Name)
}

func decodeDocument(root ast.Node) (*Document, *decoder) {
	d := &decoder{anchors: map[string]ast.Node{}, used: map[string]bool{}, fields: map[reflect.Type][]field{}}
	doc := new(Document)
	d.decode(root, reflect.ValueOf(doc).Elem(), "")
	return doc, d
}
