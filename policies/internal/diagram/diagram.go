// Package diagram builds the decision diagrams of table.Network.
//
// A diagram is a function from a string of nibbles to a leaf. Diagrams are
// immutable and share equal parts, so combining two visits only where both branch.
package diagram

import (
	"errors"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// Empty is the lowest leaf: the value of a diagram wherever nothing was put.
const Empty = table.Leaf

// maxWork bounds the nodes that a Builder makes or visits, and so its time and memory.
const maxWork = 2 << 20

// ErrTooLarge reports that the diagrams outgrew the Builder.
var ErrTooLarge = errors.New("too many overlapping ranges")

// Builder holds the nodes of any number of diagrams. The zero value is ready to use.
type Builder struct {
	nodes  []table.Node
	places map[table.Node]table.Edge
	work   int
}

func isLeaf(e table.Edge) bool { return e&table.Leaf != 0 }

// Branch returns the diagram that continues with n[nibble].
func (b *Builder) Branch(n table.Node) table.Edge {
	if b.work++; b.work > maxWork {
		return Empty
	}
	if isLeaf(n[0]) && n == Uniform(n[0]) {
		return n[0]
	}
	place, ok := b.places[n]
	if !ok {
		if b.places == nil {
			b.places = map[table.Node]table.Edge{}
		}
		place = table.Edge(len(b.nodes))
		b.nodes, b.places[n] = append(b.nodes, n), place
	}
	return place
}

// Uniform returns a node whose every edge is e.
func Uniform(e table.Edge) (n table.Node) {
	for i := range n {
		n[i] = e
	}
	return n
}

// Prefix returns the diagram that reads a string as long as key, and continues
// with inside if the first bits of the two agree. Elsewhere it is Empty.
func (b *Builder) Prefix(key []byte, bits int, inside table.Edge) table.Edge {
	for at := 2*len(key) - 1; at >= 0; at-- {
		nibble := int(key[at/2]>>(4-at%2*4)) & 0xf
		free := 4 - min(max(bits-4*at, 0), 4)
		n := Uniform(Empty)
		for i := range n {
			if i>>free == nibble>>free {
				n[i] = inside
			}
		}
		inside = b.Branch(n)
	}
	return inside
}

// Range returns the diagram that reads a 16-bit number, and is the leaf inside
// from first to last and Empty elsewhere.
func (b *Builder) Range(first, last uint16, inside table.Edge) table.Edge {
	var span func(start, size int) table.Edge
	span = func(start, size int) table.Edge {
		switch end := start + size - 1; {
		case end < int(first) || start > int(last):
			return Empty
		case start >= int(first) && end <= int(last):
			return inside
		}
		var n table.Node
		for i := range n {
			n[i] = span(start+i*size/16, size/16)
		}
		return b.Branch(n)
	}
	return span(0, 1<<16)
}

// Combine returns the diagram whose leaf is everywhere f of the leaves of x and y.
func (b *Builder) Combine(x, y table.Edge, f func(x, y table.Edge) table.Edge) table.Edge {
	return b.combiner(func(x, y table.Edge) (table.Edge, bool) {
		if isLeaf(x) && isLeaf(y) {
			return f(x, y), true
		}
		return 0, false
	})(x, y)
}

// Max returns the diagram whose leaf is everywhere the highest of those of all.
func (b *Builder) Max(all ...table.Edge) table.Edge {
	merge := b.combiner(func(x, y table.Edge) (table.Edge, bool) {
		switch {
		case x == Empty:
			return y, true
		case y == Empty || x == y:
			return x, true
		}
		return max(x, y), isLeaf(x) && isLeaf(y)
	})
	// Merging halves copies each node a few times; merging one by one would copy the root for each.
	var halves func([]table.Edge) table.Edge
	halves = func(part []table.Edge) table.Edge {
		switch len(part) {
		case 0:
			return Empty
		case 1:
			return part[0]
		}
		return merge(halves(part[:len(part)/2]), halves(part[len(part)/2:]))
	}
	return halves(all)
}

// combiner returns a function that descends two diagrams together until settle has an answer.
func (b *Builder) combiner(settle func(x, y table.Edge) (table.Edge, bool)) (combine func(x, y table.Edge) table.Edge) {
	known := map[[2]table.Edge]table.Edge{}
	return func(x, y table.Edge) table.Edge {
		if b.work > maxWork {
			return Empty
		}
		if e, ok := settle(x, y); ok {
			return e
		}
		e, ok := known[[2]table.Edge{x, y}]
		if !ok {
			n, other := b.open(x), b.open(y)
			for i := range n {
				n[i] = combine(n[i], other[i])
			}
			e = b.Branch(n)
			known[[2]table.Edge{x, y}] = e
		}
		return e
	}
}

func (b *Builder) open(e table.Edge) table.Node {
	if isLeaf(e) {
		return Uniform(e)
	}
	return b.nodes[e]
}

// Finish lays out root and others, and all that they lead to, after an empty header.
// It changes others to their new places. It returns ErrTooLarge if any earlier call ran out of room.
func (b *Builder) Finish(root table.Node, others []table.Edge) (table.Network, error) {
	if b.work > maxWork {
		return nil, ErrTooLarge
	}
	t := table.Network{table.NodeHeader: {}, table.NodeRoot: root}
	moved := make([]table.Edge, len(b.nodes))
	move := func(e table.Edge) table.Edge {
		if isLeaf(e) {
			return e
		}
		if moved[e] == 0 {
			moved[e] = table.Edge(len(t))
			t = append(t, b.nodes[e])
		}
		return moved[e]
	}
	for i, e := range others {
		others[i] = move(e)
	}
	for at := table.NodeRoot; at < len(t); at++ {
		n := t[at]
		for i, e := range n {
			n[i] = move(e)
		}
		t[at] = n
	}
	return t, nil
}
