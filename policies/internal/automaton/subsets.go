package automaton

import (
	"fmt"
	"slices"
)

// subsets builds a deterministic automaton from a trie. A state is a settled
// claim, which holds however the path goes on, and a set of nodes. Nodes that
// could add nothing to the settled claim are left out. That is what makes the
// state below a denied directory absorbing, and keeps "**/a/**" rules from
// doubling the states.
type subsets struct {
	*trie
	// State i is members[starts[i]:starts[i+1]]: its claim, then its sorted nodes.
	members, starts []int32
	// slots is an open hash table of states, plus one.
	slots []int32
	key   []int32
	work  int
}

func newSubsets(t *trie) *subsets {
	return &subsets{trie: t, starts: []int32{0}, slots: make([]int32, 1024)}
}

func (s *subsets) count() int32 { return int32(len(s.starts) - 1) }

func (s *subsets) at(state int32) []int32 { return s.members[s.starts[state]:s.starts[state+1]] }

// determinise returns the automaton, whose outputs number the records.
func (s *subsets) determinise(defaults Defaults) (*dfa, []record, error) {
	d := &dfa{starts: []int32{0}}
	var records interner[record]
	decided := map[int32]int32{}
	var steps []uint64
	var kept, entered []int32
	s.state(0, nil, []int32{0})
	for state := int32(0); state < s.count(); state++ {
		if s.count() > maxStates {
			return nil, nil, tooManyStates(s.blame())
		}
		if s.work > maxWork || len(d.moves) > maxMoves {
			return nil, nil, &LimitError{s.blame(), fmt.Sprintf("%d steps to compile", maxWork)}
		}
		members := s.at(state)
		settled := members[0]
		here, below := settled, settled
		steps, kept = steps[:0], kept[:0]
		for _, i := range members[1:] {
			n := &s.nodes[i]
			here, below = s.join(here, n.here), s.join(below, n.below)
			switch n.kind {
			case star:
				kept = append(kept, i)
			case within:
				kept, steps = append(kept, i), append(steps, step('/', i))
			case deep:
				steps = append(steps, step('/', i+1))
			}
			for c := n.child; c != 0; c = s.nodes[c].sibling {
				steps = append(steps, step(s.nodes[c].label, c))
			}
		}
		output, ok := decided[here]
		if !ok {
			output = records.number(s.claims.values[here].decide(defaults))
			decided[here] = output
		}
		// Node 0 is never entered again, so this step only makes sure that a slash is tried.
		steps = append(steps, step('/', 0))
		slices.Sort(steps)
		other := s.state(settled, kept, nil)
		for i := 0; i < len(steps); {
			label := byte(steps[i] >> 32)
			for entered = entered[:0]; i < len(steps) && byte(steps[i]>>32) == label; i++ {
				if n := int32(steps[i]); n != 0 {
					entered = append(entered, n)
				}
			}
			if label == '/' {
				d.addMove(label, s.state(below, nil, entered), other)
			} else {
				d.addMove(label, s.state(settled, kept, entered), other)
			}
		}
		d.addState(output, other)
	}
	d.splitRoot()
	return d, records.values, nil
}

// step encodes a move into a node, so that moves sort by their labels.
func step(label byte, to int32) uint64 { return uint64(label)<<32 | uint64(to) }

// state returns the state with these nodes and all that follow them for free.
func (s *subsets) state(settled int32, kept, entered []int32) int32 {
	s.key = append(s.key[:0], settled)
	for _, nodes := range [...][]int32{kept, entered} {
		for _, n := range nodes {
			s.enter(n, settled)
		}
	}
	s.work += 1 + len(s.key) + len(kept) + len(entered)
	slices.Sort(s.key[1:])
	s.key = s.key[:1+len(slices.Compact(s.key[1:]))]
	slot := s.slot(s.key)
	if *slot != 0 {
		return *slot - 1
	}
	s.members = append(s.members, s.key...)
	s.starts = append(s.starts, int32(len(s.members)))
	*slot = s.count()
	if int(s.count()) > len(s.slots)/2 {
		s.slots = make([]int32, 4*len(s.slots))
		for state := range s.count() {
			*s.slot(s.at(state)) = state + 1
		}
	}
	return s.count() - 1
}

func (s *subsets) enter(i, settled int32) {
	n := &s.nodes[i]
	if settled != 0 && s.claims.values[settled].join(s.claims.values[n.ahead]) == s.claims.values[settled] {
		return
	}
	s.key = append(s.key, i)
	if n.kind == within {
		s.key = append(s.key, n.parent)
	}
	if n.star != 0 {
		s.enter(n.star, settled)
	}
	if n.deep != 0 {
		s.enter(n.deep, settled)
	}
}

// slot returns the slot that holds key, or else the free one where it belongs.
func (s *subsets) slot(key []int32) *int32 {
	var hash uint64
	for _, n := range key {
		hash = (hash ^ hash>>29 ^ uint64(n) + 1) * 0x9e3779b97f4a7c15
	}
	for i := hash >> 32; ; i++ {
		slot := &s.slots[i&uint64(len(s.slots)-1)]
		if *slot == 0 || slices.Equal(s.at(*slot-1), key) {
			return slot
		}
		s.work++
	}
}

// blame picks the rule that is furthest through its wildcards in the newest
// states, since they show where the automaton was still growing.
func (s *subsets) blame() uint32 {
	worst := s.nodes[len(s.nodes)-1]
	worst.wildcards = 0
	for state := max(s.count()-1000, 0); state < s.count(); state++ {
		for _, i := range s.at(state)[1:] {
			if s.nodes[i].wildcards > worst.wildcards {
				worst = s.nodes[i]
			}
		}
	}
	return worst.rule
}
