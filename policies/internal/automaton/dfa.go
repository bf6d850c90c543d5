package automaton

import "github.com/palisade-sandbox/palisade/internal/table"

// dfa is a deterministic automaton over bytes. A state lists only the moves
// that don't go to its other state.
type dfa struct {
	start   int32
	outputs []int32
	others  []int32
	// The moves of state i are moves[starts[i]:starts[i+1]], sorted by label.
	starts []int32
	moves  []move
}

type move struct {
	label byte
	to    int32
}

func (d *dfa) count() int32 { return int32(len(d.outputs)) }

func (d *dfa) movesOf(state int32) []move { return d.moves[d.starts[state]:d.starts[state+1]] }

func (d *dfa) next(state int32, label byte) int32 {
	for _, m := range d.movesOf(state) {
		if m.label == label {
			return m.to
		}
	}
	return d.others[state]
}

// addMove adds a move to the state that the next addState completes.
func (d *dfa) addMove(label byte, to, other int32) {
	if to != other {
		d.moves = append(d.moves, move{label, to})
	}
}

func (d *dfa) addState(output, other int32) {
	d.outputs, d.others = append(d.outputs, output), append(d.others, other)
	d.starts = append(d.starts, int32(len(d.moves)))
}

// splitRoot gives the path "/" a state of its own. Its slash starts no name,
// so it has the output of the start, where no name has been read. The new start
// leads only to states that absolute paths reach.
func (d *dfa) splitRoot() {
	output, slash, root := d.outputs[d.start], d.next(d.start, '/'), d.count()
	d.moves = append(d.moves, d.movesOf(slash)...)
	d.addState(output, d.others[slash])
	d.addMove('/', root, d.others[slash])
	d.addState(output, d.others[slash])
	d.start = root + 1
}

// minimised merges the states that no input tells apart, and drops those that none reaches.
func (d *dfa) minimised() *dfa {
	blocks := d.equivalence(d.outputs)
	numbers := make([]int32, d.count()) // by block, plus one
	var queue []int32
	number := func(state int32) int32 {
		if numbers[blocks[state]] == 0 {
			queue = append(queue, state)
			numbers[blocks[state]] = int32(len(queue))
		}
		return numbers[blocks[state]] - 1
	}
	minimal := &dfa{start: number(d.start), starts: []int32{0}}
	for i := 0; i < len(queue); i++ {
		other := number(d.others[queue[i]])
		for _, m := range d.movesOf(queue[i]) {
			minimal.addMove(m.label, number(m.to), other)
		}
		minimal.addState(d.outputs[queue[i]], other)
	}
	return minimal
}

// renameClasses gives two states one class if their paths, and all paths
// below them, are enforced alike. Longer names, such as /ab for /a, don't count.
func renameClasses(d *dfa, records []record) []int32 {
	type enforced struct {
		actions [table.RecordCells]table.Action
		guarded bool
	}
	var kinds interner[enforced]
	kindOf := make([]int32, len(records))
	for i, r := range records {
		e := enforced{guarded: r[table.Write].Marks&(table.Guarded|table.GuardAudited) == table.Guarded}
		for access, decision := range r {
			if decision.Blocks() {
				e.actions[access] = decision.Action
			}
		}
		kindOf[i] = kinds.number(e)
	}
	classes := make([]int32, d.count())
	for state, output := range d.outputs {
		classes[state] = kindOf[output]
	}
	blocks := d.equivalence(classes)
	var pairs interner[[2]int32]
	for state := range d.count() {
		classes[state] = pairs.number([2]int32{classes[state], blocks[d.next(state, '/')]})
	}
	return classes
}
