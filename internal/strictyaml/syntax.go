package strictyaml

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// syntaxTree returns the one YAML document in text, or nil if there is none.
func (f Format) syntaxTree(text string) (ast.Node, *problem) {
	if p := f.checkPunctuation(text); p != nil {
		return nil, p
	}
	tokens := lexer.Tokenize(text)
	if p := f.checkTokens(tokens); p != nil {
		return nil, p
	}
	// The decoder reports duplicate keys, with the place of both.
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		line, message := 1, err.Error()
		if syntax := yaml.Error(nil); errors.As(err, &syntax) && syntax.GetToken() != nil {
			line, message = syntax.GetToken().Position.Line, syntax.GetMessage()
		}
		if at := strings.IndexRune(text, '\u00a0'); at >= 0 {
			message = fmt.Sprintf("%s (line %d has a no-break space)", clip(message), 1+strings.Count(text[:at], "\n"))
		}
		return nil, problemAt(line, "invalid YAML: %s; check the brackets, quotes and indentation (spaces, not tabs)",
			strings.Trim(strconv.Quote(clip(message)), `"`))
	}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			return doc.Body, nil
		}
	}
	return nil, nil
}

// checkTokens refuses what these files have no use for, and the shapes on which
// the YAML parser's time or memory grows faster than its input.
func (f Format) checkTokens(tokens token.Tokens) *problem {
	var nest nesting
	var previous *token.Token
	anchors := map[string]bool{}
	started, ended, directiveLine := false, false, 0
	for i, t := range tokens {
		line := t.Position.Line
		switch {
		case t.Type == token.DirectiveType && !started:
			directiveLine = line
			continue
		case t.Type == token.CommentType, line == directiveLine:
			continue
		case t.Type == token.DocumentHeaderType, t.Type == token.DocumentEndType:
			ended = started
			continue
		case ended:
			return problemAt(line, "a second YAML document starts here; give each %s a file of its own", f.Noun)
		case len(t.Value) > maxText:
			return problemAt(line, "a value is longer than the limit of %d bytes; shorten it", maxText)
		case strings.Contains(strings.TrimSpace(t.Origin), "\t") && t.Type != token.InvalidType:
			// The lexer drops such a tab, which would join two paths into one.
			return problemAt(line, "%q has a tab inside; give each value a list item of its own", clip(strings.TrimSpace(t.Origin)))
		case t.Type == token.TagType:
			return problemAt(line, "%q is a YAML tag, and a %s has neither tags nor negation; remove the !", clip(t.Value), f.Noun)
		case t.Type == token.MergeKeyType, t.Type == token.MappingKeyType:
			return problemAt(line, "a %s doesn't use YAML's %q; write plain keys%s", f.Noun, t.Value, f.ToShare)
		case t.Type == token.AnchorType && i+1 < len(tokens):
			anchors[tokens[i+1].Value] = true
		case t.Type == token.AliasType && (i+1 == len(tokens) || !anchors[tokens[i+1].Value]):
			return problemAt(line, `YAML reads a leading * as an alias, and no anchor has this name; put a pattern in quotes, as in "**/*.pem"`)
		}
		if p := nest.add(previous, t); p != nil {
			return p
		}
		started, previous = true, t
	}
	return nil
}
