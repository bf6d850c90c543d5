// Package hosts compiles patterns of host names to the automaton of table.Network.
//
// The patterns form a tree of labels, read from the right. A state is the set of
// places in that tree to which the labels so far can lead.
package hosts

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
)

// maxWork bounds the places that Compile visits and the bytes of the labels in its states.
const maxWork = 4 << 20

// ErrTooLarge reports that the patterns need too many states.
var ErrTooLarge = errors.New("too many overlapping wildcards")

// Automaton finds the patterns that match a name.
type Automaton struct {
	// Matches are the sets of patterns, by their indexes, that some name matches.
	Matches [][]int
	states  []state
}

// none is no place, pattern, state or match.
const none = -1

type state struct {
	labels []move // in the order of their text
	other  int
	match  int
}

type move struct {
	reversed string
	to       int
}

// place is a node of the tree of patterns.
type place struct {
	next    map[string]int // by reversed label, wildcards included
	repeats bool           // it follows a **
	pattern int
}

type compiler struct {
	Automaton
	places  []place
	sets    [][]int // of each state
	numbers map[string]int
	work    int
}

// Compile makes the automaton of distinct patterns, in which * is one label and ** is one or more.
func Compile(patterns []string) (*Automaton, error) {
	c := compiler{places: []place{{pattern: none}}, numbers: map[string]int{}}
	for i, pattern := range patterns {
		c.add(i, pattern)
	}
	c.number([]int{0})
	for at := 0; at < len(c.sets); at++ {
		c.states = append(c.states, c.expand(c.sets[at]))
		if c.work > maxWork {
			return nil, ErrTooLarge
		}
	}
	return &c.Automaton, nil
}

func (c *compiler) add(index int, pattern string) {
	reversed := []byte(pattern)
	slices.Reverse(reversed)
	at := 0
	for label := range strings.SplitSeq(string(reversed), ".") {
		next, ok := c.places[at].next[label]
		if !ok {
			if c.places[at].next == nil {
				c.places[at].next = map[string]int{}
			}
			next = len(c.places)
			c.places[at].next[label] = next
			c.places = append(c.places, place{repeats: label == "**", pattern: none})
		}
		at = next
	}
	c.places[at].pattern = index
}

// number returns the state of a set of places, which it may reorder.
func (c *compiler) number(set []int) int {
	if c.work += len(set); len(set) == 0 || c.work > maxWork {
		return none
	}
	slices.Sort(set)
	set = slices.Compact(set)
	var key []byte
	for _, at := range set {
		key = binary.AppendUvarint(key, uint64(at))
	}
	number, ok := c.numbers[string(key)]
	if !ok {
		number = len(c.sets)
		c.sets, c.numbers[string(key)] = append(c.sets, set), number
	}
	return number
}

func (c *compiler) expand(set []int) state {
	var always, matched []int
	byLabel := map[string][]int{}
	for _, at := range set {
		p := c.places[at]
		if p.repeats {
			always = append(always, at)
		}
		if p.pattern != none {
			matched = append(matched, p.pattern)
		}
		for label, next := range p.next {
			if label == "*" || label == "**" {
				always = append(always, next)
			} else {
				byLabel[label] = append(byLabel[label], next)
			}
		}
	}
	s := state{other: c.number(slices.Clone(always)), match: none}
	for _, label := range slices.Sorted(maps.Keys(byLabel)) {
		if c.work += len(label); c.work > maxWork {
			break
		}
		s.labels = append(s.labels, move{label, c.number(append(byLabel[label], always...))})
	}
	if len(matched) > 0 {
		s.match = len(c.Matches)
		c.Matches = append(c.Matches, matched)
	}
	return s
}
