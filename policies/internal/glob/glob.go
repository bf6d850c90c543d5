// Package glob parses the patterns of path rules.
package glob

import (
	"slices"
	"strings"
)

// Glob matches absolute paths, one component after another. Without
// components it matches the root.
type Glob []Component

// Component matches one name, or if it is Deep any number of names.
type Component struct {
	// Deep is set for "**".
	Deep bool
	// Pieces is the literal text around the stars: "a*b*" is a, b and nothing.
	Pieces []string
}

// Literal returns the glob that matches only the clean, absolute path.
func Literal(path string) Glob {
	var g Glob
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		g = append(g, Component{Pieces: []string{name}})
	}
	return g
}

// Split returns the path that precedes g's first wildcard, which is empty if
// that is the root, and the components after it.
func (g Glob) Split() (prefix string, rest Glob) {
	var path strings.Builder
	for len(g) > 0 && len(g[0].Pieces) == 1 {
		path.WriteByte('/')
		path.WriteString(g[0].Pieces[0])
		g = g[1:]
	}
	return path.String(), g
}

// IsLiteral reports whether g has no wildcard.
func (g Glob) IsLiteral() bool {
	return !slices.ContainsFunc(g, func(c Component) bool { return len(c.Pieces) != 1 })
}

// String returns the one spelling of g that Parse maps all its spellings to.
func (g Glob) String() string {
	if len(g) == 0 {
		return "/"
	}
	var text strings.Builder
	for _, c := range g {
		text.WriteByte('/')
		if c.Deep {
			text.WriteString("**")
		}
		for i, piece := range c.Pieces {
			if i > 0 {
				text.WriteByte('*')
			}
			for j := range len(piece) {
				if strings.IndexByte(escapable, piece[j]) >= 0 {
					text.WriteByte('\\')
				}
				text.WriteByte(piece[j])
			}
		}
	}
	return text.String()
}

// MayOverlap reports whether a path could match both globs. It looks no
// further than the first "**", so only a false is certain.
func MayOverlap(a, b Glob) bool {
	for ; len(a) > 0 && len(b) > 0; a, b = a[1:], b[1:] {
		if a[0].Deep || b[0].Deep {
			return true
		}
		x, y := a[0].Pieces, b[0].Pieces
		if len(x) == 1 && len(y) == 1 && x[0] != y[0] ||
			!strings.HasPrefix(x[0], y[0]) && !strings.HasPrefix(y[0], x[0]) {
			return false
		}
	}
	rest := append(slices.Clip(a), b...)
	return len(rest) == 0 || len(rest) == 1 && rest[0].Deep
}
