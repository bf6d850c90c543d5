package strictyaml

import (
	"strings"

	"github.com/goccy/go-yaml/token"
)

// checkPunctuation bounds the YAML lexer's work before it starts. Each token
// needs some punctuation, and at a tab or a "<<" the lexer looks far ahead.
func (f Format) checkPunctuation(text string) *problem {
	line, marks, blanks, merges := 1, 0, 0, 0
	for i := range len(text) {
		c := text[i]
		if blanks++; c != ' ' && c != '\t' {
			blanks = 0
		}
		if strings.IndexByte("\n\t,[]{}:&!?#\"'", c) >= 0 || strings.HasPrefix(text[i:], "- ") || strings.HasPrefix(text[i:], " *") {
			marks++
		}
		if strings.HasPrefix(text[i:], "<<") {
			merges++
		}
		switch {
		case marks > maxMarks:
			return problemAt(line, "the file has more than the limit of %d line ends and punctuation marks; %s", maxMarks, f.IfLarge)
		case blanks > maxBlanks:
			return problemAt(line, "more than the limit of %d blanks follow each other; remove some", maxBlanks)
		case merges > maxMerges:
			return problemAt(line, "the file has << more often than the limit of %d; remove some", maxMerges)
		case c == '\n':
			line++
		}
	}
	return nil
}

// nesting follows the lists and mappings that are open at a token.
type nesting struct {
	blocks  []block
	flows   []flow
	gaps    int // entries with no value
	anchors int
}

// flow is a list or mapping in brackets.
type flow struct {
	mapping bool
	colons  int // in its current entry
}

type block struct{ column, keys int }

func (n *nesting) add(previous, t *token.Token) *problem {
	line := t.Position.Line
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		n.flows = append(n.flows, flow{mapping: t.Type == token.MappingStartType})
	case token.CollectEntryType, token.SequenceEndType, token.MappingEndType:
		n.endEntry(previous, t)
	case token.AnchorType:
		if n.anchors++; n.anchors > maxAnchors {
			return problemAt(line, "the file has more than the limit of %d anchors; use fewer", maxAnchors)
		}
	case token.SequenceEntryType:
		n.enter(t.Position.Column)
	case token.MappingValueType:
		if p := n.addKey(previous); p != nil {
			return p
		}
	}
	if len(n.blocks)+len(n.flows) > maxDepth {
		return problemAt(line, "lists and mappings nest deeper than the limit of %d; check the brackets and indentation", maxDepth)
	}
	if previous != nil && leavesGap(previous, t) {
		n.gaps++
	}
	if n.gaps > maxKeys {
		return problemAt(line, "many entries up to here have no value; fill them in or remove them")
	}
	return nil
}

func (n *nesting) addKey(key *token.Token) *problem {
	switch {
	case key == nil:
	case len(key.Value) > maxKey:
		return problemAt(key.Position.Line, "a key is longer than the limit of %d bytes; shorten it", maxKey)
	case len(n.flows) > 0:
		f := &n.flows[len(n.flows)-1]
		if f.colons++; f.colons > 1 {
			return problemAt(key.Position.Line, "invalid YAML: two keys follow each other in brackets; add the missing comma or bracket, or put a value with colons in quotes")
		}
	default:
		b := n.enter(key.Position.Column)
		if b.keys++; b.keys > maxKeys {
			return problemAt(key.Position.Line, "a mapping has more than the limit of %d keys; remove some", maxKeys)
		}
	}
	return nil
}

// endEntry takes a comma or a closing bracket.
func (n *nesting) endEntry(previous, t *token.Token) {
	if len(n.flows) == 0 {
		return
	}
	f := &n.flows[len(n.flows)-1]
	if f.mapping && f.colons == 0 && previous.Type != token.CollectEntryType {
		n.gaps++
	}
	if f.colons = 0; t.Type != token.CollectEntryType {
		n.flows = n.flows[:len(n.flows)-1]
	}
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
