package automaton

import (
	"math/bits"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// rowCells is a dense row with the cell before it.
const rowCells = 256

// pack lays the automaton out as a table, unless that would be too large. What
// a state doesn't take from its row is slid into the gaps between other states' cells.
func pack(d *dfa, records []record, classes []int32) (table.Table, bool) {
	// The records come before every base, as their first bytes could pass for labels.
	rows, end := d.placeRows(uint32(table.HeaderCells + len(records)*table.RecordCells))
	states := make([]table.State, d.count())
	var cells comb
	var scratch []move
	ownMoves := func(state int32) []move {
		if rows[d.others[state]]&table.OneMove != 0 {
			return d.movesOf(state)
		}
		scratch = d.differences(scratch[:0], state)
		return scratch
	}
	for state, other := range d.others {
		states[state] = table.State{Base: rows[other], Row: rows[other]}
		if int32(state) != other || rows[other]&table.OneMove != 0 {
			states[state].Base = end + cells.place(ownMoves(int32(state)))
		}
		if end+cells.end+rowCells > maxCells {
			return nil, false
		}
	}

	t := make(table.Table, end+cells.end+rowCells)
	t[table.CellStart] = states[d.start].Move(0)
	for i, r := range records {
		for access, decision := range r {
			t[table.HeaderCells+i*table.RecordCells+access] = decision.Cell()
		}
	}
	for state := range d.count() {
		s, moves := states[state], ownMoves(state)
		record := uint32(table.HeaderCells + d.outputs[state]*table.RecordCells)
		t[s.Base] = table.Outcome{Record: record, Class: uint32(classes[state])}.Cell()
		if row := rows[state]; row&table.OneMove != 0 {
			t[row-table.OneMove] = s.Move(0)
		} else if row != 0 {
			for c := uint32(1); c < rowCells; c++ {
				t[row+c] = s.Move(byte(c))
			}
			moves = d.movesOf(state)
		}
		for _, m := range moves {
			t[s.Base+uint32(m.label)] = states[m.to].Move(m.label)
		}
	}
	return t, true
}

// placeRows gives a row, from the cell at onwards, to each state that is another's other.
//
// Such a state is inside a name that no rule spells out, and those that fall
// back to it mostly share its moves. Its row is dense, and is its base too, if
// that saves them more cells than it takes. Otherwise it is the one move into it.
func (d *dfa) placeRows(at uint32) (rows []uint32, end uint32) {
	saved := make([]int, d.count())
	var scratch []move
	for state, other := range d.others {
		scratch = d.differences(scratch[:0], int32(state))
		saved[other] += len(d.movesOf(int32(state))) - len(scratch)
	}
	rows = make([]uint32, d.count())
	for _, other := range d.others {
		switch {
		case rows[other] != 0:
		case saved[other] >= rowCells:
			rows[other], at = at, at+rowCells
		default:
			rows[other], at = at|table.OneMove, at+1
		}
	}
	return rows, at
}

// differences appends the moves in which state differs from its other state.
// On bytes that neither lists they agree, as an other state is its own other.
func (d *dfa) differences(list []move, state int32) []move {
	other := d.others[state]
	own, row := d.movesOf(state), d.movesOf(other)
	for len(own) > 0 || len(row) > 0 {
		switch {
		case len(row) == 0 || len(own) > 0 && own[0].label < row[0].label:
			list, own = append(list, own[0]), own[1:]
		case len(own) == 0 || row[0].label < own[0].label:
			list, row = append(list, move{row[0].label, other}), row[1:]
		default:
			if own[0].to != row[0].to {
				list = append(list, own[0])
			}
			own, row = own[1:], row[1:]
		}
	}
	return list
}

// comb finds room for states among the cells of others.
type comb struct {
	taken []uint64 // a bit for each cell
	end   uint32   // follows the last taken cell
}

// place takes a base and its moves' cells, and returns the base. It tries 64
// bases at a time, and only near the end, as older gaps rarely fit.
func (c *comb) place(moves []move) uint32 {
	const window = 1024
	for len(c.taken) < int(c.end+2*rowCells)/64 {
		c.taken = append(c.taken, 0)
	}
	for word := (max(c.end, window) - window) / 64; ; word++ {
		free := ^c.taken[word]
		for i := 0; i < len(moves) && free != 0; i++ {
			at, shift := word+uint32(moves[i].label)/64, moves[i].label%64
			free &^= c.taken[at]>>shift | c.taken[at+1]<<(64-shift)
		}
		if free != 0 {
			base := word*64 + uint32(bits.TrailingZeros64(free))
			c.take(base)
			for _, m := range moves {
				c.take(base + uint32(m.label))
			}
			return base
		}
	}
}

func (c *comb) take(cell uint32) {
	c.taken[cell/64] |= 1 << (cell % 64)
	c.end = max(c.end, cell+1)
}
