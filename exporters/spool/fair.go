package spool

import (
	"cmp"
	"maps"
	"slices"
)

// A segment's usage lists this many accounts, and sums the rest by kind.
const listedAccounts = 256

// account is one kind of event from one sandbox. Kinds are apart so that a flood
// of one doesn't cost a sandbox the others.
type account struct {
	owner owner
	kind  kind
}

// usage is the bytes that each account holds.
type usage map[account]int64

// condensed bounds the memory that describes a segment of many small sandboxes.
func (u usage) condensed() usage {
	accounts := slices.SortedFunc(maps.Keys(u), func(a, b account) int { return cmp.Compare(u[b], u[a]) })
	short := usage{}
	for i, a := range accounts {
		bytes := u[a]
		if i >= listedAccounts {
			a.owner = minorOwners
		}
		short[a] += bytes
	}
	return short
}

// victims says which accounts give up their oldest events when a store of the
// given capacity is full. The largest goes first, but only down to a floor:
// without one, a store full of small, old sandboxes would have no room for a busy one.
func (u usage) victims(capacity int64) func(account) bool {
	if chosen := u.largest(capacity / 16); chosen != nil {
		return chosen
	}
	var routine int64
	for a, bytes := range u {
		if a.kind == kindRoutine {
			routine += bytes
		}
	}
	if routine > capacity/4 {
		return func(a account) bool { return a.kind == kindRoutine }
	}
	if chosen := u.largest(capacity / 256); chosen != nil {
		return chosen
	}
	return func(account) bool { return true }
}

// largest picks the largest account above floor, counting routine events four
// times over. Those over half its size join it, so that one rewrite serves them all.
func (u usage) largest(floor int64) func(account) bool {
	var top account
	var topScore int64
	for a, bytes := range u {
		score := bytes
		if a.kind == kindRoutine {
			score *= 4
		}
		if a.owner != minorOwners && bytes > floor && score > topScore {
			top, topScore = a, score
		}
	}
	if topScore == 0 {
		return nil
	}
	least := max(floor, u[top]/2)
	return func(a account) bool { return a.kind == top.kind && a.owner != minorOwners && u[a] > least }
}
