package glob

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// escapable lists what a backslash makes literal.
const escapable = `\*?[]{}$,;"' `

var variable = regexp.MustCompile(`^\$[A-Z_{(]`)

// Parse reads a pattern. It refuses one that can't match a resolved path, and
// one whose author most likely meant something other than what it would match.
func Parse(text string) (Glob, error) {
	if err := checkShape(text); err != nil {
		return nil, err
	}
	if text == "/" {
		return nil, nil
	}
	var g Glob
	shortest := 0
	for name := range strings.SplitSeq(strings.TrimPrefix(text, "/"), "/") {
		c, err := parseComponent(name)
		if err != nil {
			return nil, err
		}
		if !c.Deep {
			shortest += 1 + max(1, len(strings.Join(c.Pieces, "")))
		} else if len(g) > 0 && g[len(g)-1].Deep {
			continue
		}
		g = append(g, c)
	}
	if shortest > table.MaxPath {
		return nil, fmt.Errorf("is longer than the longest path, %d bytes; end it earlier with /**", table.MaxPath)
	}
	prefix, _ := g.Split()
	for _, link := range []string{"/proc/self", "/proc/thread-self"} {
		if strings.HasPrefix(prefix+"/", link+"/") {
			return nil, fmt.Errorf("never matches, as %s leads somewhere else for each process; start it with /proc/*", link)
		}
	}
	return g, nil
}

// checkShape checks all that doesn't depend on wildcards and escapes.
func checkShape(text string) error {
	if !utf8.ValidString(text) {
		return errors.New("isn't UTF-8; match such bytes with *")
	}
	for _, r := range text {
		if r != ' ' && (unicode.IsSpace(r) || unicode.In(r, unicode.Cc, unicode.Cf)) {
			return fmt.Errorf("has the invisible character %U; remove it, or match it with *", r)
		}
	}
	switch {
	case text == "":
		return errors.New("is empty; write an absolute path")
	case text[0] == ' ':
		return errors.New("starts with a space; remove it")
	case text[0] == '~':
		return errors.New("starts with ~, which isn't expanded; name the directory, as in /home/*/.ssh/** or /root/.ssh/**")
	case text[0] == '$':
		return errors.New("starts with a variable, which isn't expanded; write an absolute path")
	case text[0] == '!':
		return errors.New("starts with !, but rules can't be negated; put the path under deny or readOnly")
	case text[0] != '/' && text != "**" && !strings.HasPrefix(text, "**/"):
		return fmt.Errorf("is relative; write an absolute path, or %q to match in every directory", "**"+path.Clean("/"+text))
	case text == path.Clean(text):
		return nil
	case text == path.Clean(text)+"/" && !strings.HasSuffix(text, "**/") && text != "//":
		return fmt.Errorf("ends with a slash; write %q for the directory and all in it", text+"**")
	}
	return fmt.Errorf("never matches, as resolved paths have no empty, . or .. component; did you mean %q?", path.Clean(text))
}

func parseComponent(name string) (Component, error) {
	if name == "**" {
		return Component{Deep: true}, nil
	}
	if variable.MatchString(name) {
		return Component{}, errors.New(`has a variable, which isn't expanded; write its value or *, or \$ for a dollar sign`)
	}
	var c Component
	var piece []byte
	for i := 0; i < len(name); i++ {
		b, last := name[i], i == len(name)-1
		switch {
		case b == '\\':
			if last || strings.IndexByte(escapable, name[i+1]) < 0 {
				return c, errors.New(`has a backslash that escapes nothing; separate names with /, or write \\ for a backslash`)
			}
			i++
			piece = append(piece, name[i])
		case b == '*' && !last && name[i+1] == '*':
			return c, errors.New("has ** inside a name; write * within a name and ** between slashes, as in /src/**/*.go")
		case b == '*':
			c.Pieces, piece = append(c.Pieces, string(piece)), nil
		case strings.IndexByte("?[]{}", b) >= 0:
			return c, fmt.Errorf(`has %c, but the only wildcards are * and **; use those, write a rule for each choice, or write \%c for the character`, b, b)
		case last && strings.IndexByte(` ,;"'`, b) >= 0:
			return c, fmt.Errorf("has a name that ends with %q; give each path a list item of its own, or put a backslash before the character", b)
		default:
			piece = append(piece, b)
		}
	}
	c.Pieces = append(c.Pieces, string(piece))
	return c, nil
}
