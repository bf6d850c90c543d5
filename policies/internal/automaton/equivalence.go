package automaton

import (
	"cmp"
	"slices"
)

// equivalence puts two states in one block exactly when every input leads them
// to states of one colour.
//
// This is Hopcroft's algorithm with all bytes handled at once: a splitter
// divides a block by the set of bytes on which each state moves into it. So
// the time depends on the moves that are listed, not on 255 for each state.
func (d *dfa) equivalence(colours []int32) []int32 {
	p := newPartition(colours)
	starts, arrivals := d.arrivals()
	places := make([]int32, d.count()) // in touched, plus one
	var touched []touch
	for len(p.queue) > 0 {
		splitter := &p.blocks[p.queue[len(p.queue)-1]]
		p.queue, splitter.queued = p.queue[:len(p.queue)-1], false
		touched = touched[:0]
		for _, state := range p.states[splitter.from:splitter.to] {
			for _, a := range arrivals[starts[state]:starts[state+1]] {
				block := p.blockOf[a.from]
				if p.blocks[block].size() == 1 {
					continue
				}
				if places[a.from] == 0 {
					touched = append(touched, touch{state: a.from, block: block})
					places[a.from] = int32(len(touched))
				}
				d.addLabels(&touched[places[a.from]-1].labels, a)
			}
		}
		for _, t := range touched {
			places[t.state] = 0
		}
		p.refine(touched)
	}
	return p.blockOf
}

// arrival is a move seen from its target. The label 0 stands for all the other bytes.
type arrival struct {
	from  int32
	label byte
}

// arrivals lists the moves into state i at [starts[i]:starts[i+1]].
func (d *dfa) arrivals() (starts []int32, list []arrival) {
	starts = make([]int32, d.count()+2)
	for _, m := range d.moves {
		starts[m.to+2]++
	}
	for _, other := range d.others {
		starts[other+2]++
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	list = make([]arrival, len(d.moves)+len(d.others))
	add := func(to int32, a arrival) {
		list[starts[to+1]] = a
		starts[to+1]++
	}
	for state, other := range d.others {
		add(other, arrival{from: int32(state)})
		for _, m := range d.movesOf(int32(state)) {
			add(m.to, arrival{int32(state), m.label})
		}
	}
	return starts, list
}

type byteSet [4]uint64

func (d *dfa) addLabels(set *byteSet, a arrival) {
	if a.label != 0 {
		set[a.label/64] |= 1 << (a.label % 64)
		return
	}
	var listed byteSet
	for _, m := range d.movesOf(a.from) {
		listed[m.label/64] |= 1 << (m.label % 64)
	}
	for i := range set {
		set[i] |= ^listed[i]
	}
}

// touch is a state that moves into the splitter on some labels.
type touch struct {
	state, block int32
	labels       byteSet
}

// partition keeps the states of each block side by side.
type partition struct {
	states           []int32
	placeOf, blockOf []int32
	blocks           []block
	queue            []int32 // the blocks that have yet to be splitters
}

type block struct {
	from, to int32
	queued   bool
}

func (b block) size() int32 { return b.to - b.from }

func newPartition(colours []int32) *partition {
	n := len(colours)
	p := &partition{states: make([]int32, n), placeOf: make([]int32, n), blockOf: slices.Clone(colours)}
	p.blocks = make([]block, slices.Max(colours)+1)
	for _, colour := range colours {
		p.blocks[colour].to++
	}
	var from int32
	for i, b := range p.blocks {
		p.blocks[i] = block{from, from, true}
		p.queue = append(p.queue, int32(i))
		from += b.to
	}
	for state, colour := range colours {
		b := &p.blocks[colour]
		p.states[b.to], p.placeOf[state] = int32(state), b.to
		b.to++
	}
	return p
}

// refine splits each touched block by its states' labels.
func (p *partition) refine(touched []touch) {
	slices.SortFunc(touched, func(a, b touch) int {
		if a.block != b.block {
			return cmp.Compare(a.block, b.block)
		}
		return slices.Compare(a.labels[:], b.labels[:])
	})
	for len(touched) > 0 {
		old, firstNew := touched[0].block, int32(len(p.blocks))
		for len(touched) > 0 && touched[0].block == old {
			n := 1
			for n < len(touched) && touched[n].block == old && touched[n].labels == touched[0].labels {
				n++
			}
			if int32(n) < p.blocks[old].size() {
				p.carve(old, touched[:n])
			}
			touched = touched[n:]
		}
		p.enqueueParts(old, firstNew)
	}
}

// carve moves some states of a block into a new one.
func (p *partition) carve(old int32, group []touch) {
	b := &p.blocks[old]
	end := b.to
	for _, t := range group {
		b.to--
		place, last := p.placeOf[t.state], p.states[b.to]
		p.states[place], p.placeOf[last] = last, place
		p.states[b.to], p.placeOf[t.state] = t.state, b.to
		p.blockOf[t.state] = int32(len(p.blocks))
	}
	p.blocks = append(p.blocks, block{from: b.to, to: end})
}

// enqueueParts queues the parts of a split block. If the whole has been a
// splitter, its largest part can tell nothing that the others don't.
func (p *partition) enqueueParts(old, firstNew int32) {
	spared := old
	for part := firstNew; part < int32(len(p.blocks)); part++ {
		next := part
		if !p.blocks[spared].queued && p.blocks[part].size() > p.blocks[spared].size() {
			spared, next = part, spared
		}
		p.blocks[next].queued = true
		p.queue = append(p.queue, next)
	}
}
