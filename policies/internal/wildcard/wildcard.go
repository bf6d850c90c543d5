// Package wildcard matches path rules directly, for the reference evaluator.
// It repeats a little of package glob on purpose: tests compare the two.
package wildcard

import (
	"fmt"
	"slices"
	"strings"
)

// Pattern is a path rule, with an element for each component.
type Pattern []name

// name is a component's bytes and stars. It is nil for "**".
type name []int

const star = -1

// New reads a pattern that is known to be valid.
func New(text string) Pattern {
	var p Pattern
	for _, component := range split(text) {
		var n name
		for i := 0; i < len(component) && component != "**"; i++ {
			if component[i] == '*' {
				n = append(n, star)
				continue
			}
			if component[i] == '\\' {
				i++
			}
			n = append(n, int(component[i]))
		}
		p = append(p, n)
	}
	return p
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(s string) bool { return s == "" })
}

func (n name) isWild() bool { return n == nil || slices.Contains(n, star) }

// IsLiteral reports whether p has no wildcard.
func (p Pattern) IsLiteral() bool { return !slices.ContainsFunc(p, name.isWild) }

// Resolve replaces what precedes p's first wildcard, if resolved has it.
func (p Pattern) Resolve(resolved map[string]string) (Pattern, bool) {
	var prefix []byte
	for ; len(p) > 0 && !p[0].isWild(); p = p[1:] {
		prefix = append(prefix, '/')
		for _, c := range p[0] {
			prefix = append(prefix, byte(c))
		}
	}
	target, ok := resolved[string(prefix)]
	var moved Pattern
	for _, component := range split(target) {
		var n name
		for _, c := range []byte(component) {
			n = append(n, int(c))
		}
		moved = append(moved, n)
	}
	return append(moved, p...), ok && len(prefix) > 0
}

// Matches reports whether p matches the path with these names.
func (p Pattern) Matches(names []string) bool { return p.reach(names)[len(p)] }

// LiesBelow reports whether p is anchored, and goes on after matching names
// without the help of a "**".
func (p Pattern) LiesBelow(names []string) bool {
	if len(names) >= len(p) || p[0] == nil {
		return false
	}
	above := p[:len(names)]
	return !slices.ContainsFunc(above, func(n name) bool { return n == nil }) && above.Matches(names)
}

// reach reports, for each i, whether p[:i] matches names.
func (p Pattern) reach(names []string) []bool {
	return reach(len(p), len(names),
		func(i int) bool { return p[i] == nil },
		func(i, j int) bool { return p[i].reach(names[j])[len(p[i])] })
}

// reach reports, for each i, whether n[:i] matches text.
func (n name) reach(text string) []bool {
	return reach(len(n), len(text),
		func(i int) bool { return n[i] == star },
		func(i, j int) bool { return n[i] == int(text[j]) })
}

// reach reports which prefixes of a pattern match a whole input. An element of
// the pattern either spans any run of the input, or must fit one element.
func reach(pattern, input int, spans func(i int) bool, fits func(i, j int) bool) []bool {
	row := make([]bool, pattern+1)
	row[0] = true
	for i := 0; i < pattern && spans(i); i++ {
		row[i+1] = true
	}
	for j := range input {
		before := row[0]
		row[0] = false
		for i := range pattern {
			if spans(i) {
				before, row[i+1] = row[i+1], row[i] || row[i+1]
			} else {
				before, row[i+1] = row[i+1], before && fits(i, j)
			}
		}
	}
	return row
}

// Progress describes how far each pattern has got through a path whose last
// name may be unfinished. The patterns treat two paths with one description
// alike, however they go on. It also lists the bytes that some pattern awaits.
func Progress(patterns []Pattern, path string) (description string, awaited []byte) {
	cut := strings.LastIndexByte(path, '/')
	names, last := split(path[:cut]), path[cut+1:]
	text := fmt.Appendf(nil, "%t", last == "")
	for k, p := range patterns {
		reached := p.reach(names)
		for i, n := range p {
			if n == nil && reached[i+1] {
				text = fmt.Appendf(text, " %d/%d", k, i)
			}
			if n == nil || !reached[i] {
				continue
			}
			for j, ok := range n.reach(last) {
				if !ok {
					continue
				}
				text = fmt.Appendf(text, " %d/%d/%d", k, i, j)
				if j < len(n) && n[j] != star {
					awaited = append(awaited, byte(n[j]))
				}
			}
		}
	}
	return string(text), awaited
}
