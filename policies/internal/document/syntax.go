package document

import (
	"errors"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// syntaxTree returns the one YAML document in text.
func syntaxTree(text string) (ast.Node, *problem) {
	tokens := lexer.Tokenize(text)
	if p := checkTokens(tokens); p != nil {
		return nil, p
	}
	// The decoder reports duplicate keys, with the place of both.
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		line, message := 1, err.Error()
		if syntax := yaml.Error(nil); errors.As(err, &syntax) && syntax.GetToken() != nil {
			line, message = syntax.GetToken().Position.Line, syntax.GetMessage()
		}
		return nil, problemAt(line, "invalid YAML: %s; check the brackets, quotes and indentation (spaces, not tabs)",
			strings.Trim(strconv.Quote(clip(message)), `"`))
	}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			return doc.Body, nil
		}
	}
	return nil, problemAt(1, "the file has no policy; start it with apiVersion: palisade/v1")
}

// checkTokens refuses what a policy has no use for, and the shapes on which
// the YAML parser's time or memory grows faster than its input.
func checkTokens(tokens token.Tokens) *problem {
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
			return problemAt(line, "a second YAML document starts here; give each policy a file of its own")
		case len(t.Value) > maxText:
			return problemAt(line, "a value is longer than the limit of %d bytes; shorten it", maxText)
		case t.Type == token.TagType:
			return problemAt(line, "%q is a YAML tag, and policies have neither tags nor negation; remove the !", clip(t.Value))
		case t.Type == token.MergeKeyType, t.Type == token.MappingKeyType:
			return problemAt(line, "policies don't use YAML's %q; write plain keys, and share rules with extends", t.Value)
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

// nesting follows the lists and mappings that are open at a token.
type nesting struct {
	blocks []block
	flows  int
	gaps   int // entries with no value
}

type block struct{ column, keys int }

func (n *nesting) add(previous, t *token.Token) *problem {
	line := t.Position.Line
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		n.flows++
	case token.SequenceEndType, token.MappingEndType:
		n.flows = max(n.flows-1, 0)
	case token.SequenceEntryType:
		n.enter(t.Position.Column)
	case token.MappingValueType:
		if previous == nil {
			break
		}
		if len(previous.Value) > maxKey {
			return problemAt(line, "a key is longer than the limit of %d bytes; shorten it", maxKey)
		}
		if n.flows == 0 {
			b := n.enter(previous.Position.Column)
			if b.keys++; b.keys > maxKeys {
				return problemAt(line, "a mapping has more than the limit of %d keys; remove some", maxKeys)
			}
		}
	}
	if len(n.blocks)+n.flows > maxDepth {
		return problemAt(line, "lists and mappings nest deeper than the limit of %d; no policy needs that, so check the brackets and indentation", maxDepth)
	}
	if previous != nil && leavesGap(previous, t) {
		if n.gaps++; n.gaps > maxKeys {
			return problemAt(line, "many entries up to here have no value; fill them in or remove them")
		}
	}
	return nil
}

// enter closes the blocks right of column, and returns the one there.
func (n *nesting) enter(column int) *block {
	for len(n.blocks) > 0 && n.blocks[len(n.blocks)-1].column > column {
		n.blocks = n.blocks[:len(n.blocks)-1]
	}
	if len(n.blocks) == 0 || n.blocks[len(n.blocks)-1].column < column {
		n.blocks = append(n.blocks, block{column: column})
	}
	return &n.blocks[len(n.blocks)-1]
}

// leavesGap reports whether a value is missing between two tokens.
func leavesGap(previous, t *token.Token) bool {
	switch previous.Type {
	case token.SequenceEntryType:
		return t.Position.Column <= previous.Position.Column
	case token.MappingValueType:
		if t.Type == token.CollectEntryType || t.Type == token.MappingEndType {
			return true
		}
		key := previous.Prev
		return key != nil && t.Position.Line > key.Position.Line &&
			(t.Position.Column < key.Position.Column || t.Position.Column == key.Position.Column && t.Type != token.SequenceEntryType)
	}
	return false
}
