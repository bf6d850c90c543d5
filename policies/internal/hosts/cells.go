package hosts

import (
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// packer overlays the rows of all states in one array. Most rows have one cell.
type packer struct {
	cells []table.Edge
	last  int
	// A row may move to a state that has no row yet, so such moves are filled in at the end.
	pending []pendingMove
}

type pendingMove struct{ cell, state int }

// entry is a cell of a row: a value, or else a move to one of the Automaton's states.
type entry struct {
	column int
	value  table.Edge
	state  int
}

// Cells lays the automaton out, and returns its first state. hosts has the value of ColumnHost for each of Matches.
func (a *Automaton) Cells(hosts []table.Edge) (nodes []table.Node, start table.Edge, err error) {
	var p packer
	rows := make([]table.Edge, len(a.states))
	for i, s := range a.states {
		entries := p.branches(s.labels, 0)
		if s.other != none {
			entries = append(entries, entry{column: table.ColumnOtherLabel, state: s.other})
		}
		if s.match != none {
			entries = append(entries, entry{column: table.ColumnHost, value: hosts[s.match]})
		}
		rows[i] = p.place(entries)
	}
	if len(p.cells) >= 1<<(32-table.CellColumnBits) {
		return nil, 0, ErrTooLarge
	}
	for _, m := range p.pending {
		p.cells[m.cell] |= rows[m.state] << table.CellColumnBits
	}
	for part := range slices.Chunk(p.cells, len(table.Node{})) {
		var n table.Node
		copy(n[:], part)
		nodes = append(nodes, n)
	}
	return nodes, rows[0], nil
}

// branches returns the row that tells apart sorted labels whose first depth bytes agree.
func (p *packer) branches(labels []move, depth int) (entries []entry) {
	if len(labels) > 0 && len(labels[0].reversed) == depth {
		entries, labels = append(entries, entry{column: '.', state: labels[0].to}), labels[1:]
	}
	for len(labels) > 0 {
		next, same := labels[0].reversed[depth], 1
		for same < len(labels) && labels[same].reversed[depth] == next {
			same++
		}
		entries = append(entries, entry{column: int(next), value: p.place(p.branches(labels[:same], depth+1))})
		labels = labels[same:]
	}
	return entries
}

// place puts a row at the first offset past the last row's where its cells are free.
// As no two rows share an offset, a cell's column tells whose it is.
func (p *packer) place(entries []entry) table.Edge {
	taken := func(e entry) bool { return p.cells[p.last+e.column] != 0 }
	for free := false; !free; free = !slices.ContainsFunc(entries, taken) {
		p.last++
		p.cells = append(p.cells, make([]table.Edge, p.last+table.ColumnHost+1-len(p.cells))...)
	}
	for _, e := range entries {
		p.cells[p.last+e.column] = e.value<<table.CellColumnBits | table.Edge(e.column)
		if e.value == 0 {
			p.pending = append(p.pending, pendingMove{p.last + e.column, e.state})
		}
	}
	return table.Edge(p.last)
}
