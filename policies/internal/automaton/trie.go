package automaton

import (
	"fmt"
	"iter"

	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// nodeKind says how a node is entered from its parent.
type nodeKind uint8

const (
	// literal is entered on its label.
	literal nodeKind = iota
	// star is entered for free, and is kept on any byte but a slash.
	star
	// deep is "**" after whole names. It is entered for free, and a slash leads
	// from it to its within node.
	deep
	// within is inside the names that "**" spans. It is kept on any byte, and
	// leads back to its parent for free.
	within
)

// node is a place in one or more globs. The root is node 0, so 0 also means none.
type node struct {
	kind      nodeKind
	label     byte
	wildcards uint16 // between the root and here

	parent         int32
	child, sibling int32  // the list of literal children
	star, deep     int32  // the children of those kinds
	rule           uint32 // the first to come this way

	// These number claims: on a path that ends here; on all paths that go on with a
	// slash, for a final "**"; and of all rules that can still match from here.
	here, below, ahead int32
}

// trie is a nondeterministic automaton in which globs share their common starts.
type trie struct {
	nodes  []node
	claims interner[claim] // 0 is the empty claim
}

func newTrie(rules iter.Seq[Rule]) (*trie, error) {
	t := &trie{nodes: make([]node, 1)}
	t.claims.number(claim{})
	for r := range rules {
		t.insert(r)
		if len(t.nodes) > maxStates {
			return nil, tooManyStates(r.Index)
		}
	}
	// Children follow their parents. A within node has what its parent has ahead.
	for i := len(t.nodes) - 1; i >= 0; i-- {
		n := &t.nodes[i]
		n.ahead = t.join(n.ahead, t.join(n.here, n.below))
		t.nodes[n.parent].ahead = t.join(t.nodes[n.parent].ahead, n.ahead)
		if n.kind == deep {
			t.nodes[i+1].ahead = n.ahead
		}
	}
	return t, nil
}

func tooManyStates(rule uint32) error {
	return &LimitError{rule, fmt.Sprintf("%d automaton states", maxStates)}
}

// join returns the number of the join of two numbered claims.
func (t *trie) join(a, b int32) int32 {
	if a == 0 || b == 0 || a == b {
		return max(a, b)
	}
	switch joined := t.claims.values[a].join(t.claims.values[b]); joined {
	case t.claims.values[a]:
		return a
	case t.claims.values[b]:
		return b
	default:
		return t.claims.number(joined)
	}
}

func (t *trie) insert(r Rule) {
	matched := t.claims.number(claim{}.join(claimOf(r)))
	var guard int32
	if r.Denies() && len(r.Glob) > 0 && !r.Glob[0].Deep {
		c := claim{flags: guarded | guardEnforced}
		if r.Audited {
			c.flags = guarded
		}
		guard = t.claims.number(c)
	}
	var at int32
	for i, c := range r.Glob {
		t.nodes[at].here = t.join(t.nodes[at].here, guard)
		switch {
		case c.Deep && i == len(r.Glob)-1:
			t.nodes[at].below = t.join(t.nodes[at].below, matched)
		case c.Deep:
			at, guard = t.descend(at, deep, 0, r.Index), 0
		default:
			at = t.spell(at, c, r.Index)
		}
	}
	t.nodes[at].here = t.join(t.nodes[at].here, matched)
}

// spell returns the node that a slash and the name c lead to from at.
func (t *trie) spell(at int32, c glob.Component, rule uint32) int32 {
	at = t.descend(at, literal, '/', rule)
	for i, piece := range c.Pieces {
		if i > 0 {
			at = t.descend(at, star, 0, rule)
		}
		for j := range len(piece) {
			at = t.descend(at, literal, piece[j], rule)
		}
	}
	return at
}

// descend returns a child of at, and adds it if need be. The within node of a
// deep node is the one right after it.
func (t *trie) descend(at int32, kind nodeKind, label byte, rule uint32) int32 {
	parent := &t.nodes[at]
	n := node{kind: kind, label: label, wildcards: parent.wildcards + 1, parent: at, rule: rule}
	link := &parent.star
	switch kind {
	case deep:
		link = &parent.deep
	case literal:
		n.wildcards--
		for link = &parent.child; *link != 0 && t.nodes[*link].label != label; {
			link = &t.nodes[*link].sibling
		}
	}
	if *link != 0 {
		return *link
	}
	added := int32(len(t.nodes))
	*link = added
	t.nodes = append(t.nodes, n)
	if kind == deep {
		n.kind, n.parent = within, added
		t.nodes = append(t.nodes, n)
	}
	return added
}
