package summary

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// Report is what a Summary has found. Text that a sandbox chose is quoted, unless it is one plain word.
type Report struct {
	// Events is how many were read.
	Events uint64 `json:"events"`
	// Denials has the most telling first.
	Denials []Denial `json:"denials"`
	// Notices has findings first, and then changes and ends; the newest first.
	Notices []Notice `json:"notices"`
	// SearchMisses counts the denied lookups that were a resolver's tries under SearchSuffixes.
	SearchMisses   uint64   `json:"searchMisses"`
	SearchSuffixes []string `json:"searchSuffixes"`
	// Unlisted counts the denials of targets beyond the many that are kept.
	Unlisted uint64 `json:"unlisted"`
	// Lost counts the events that were reported lost.
	Lost uint64 `json:"lost"`
}

// Denial is the denials of a target, and of others that have its cause and its cure.
type Denial struct {
	// Outcome is killed, denied or audited.
	Outcome string `json:"outcome"`
	// Access is lookup, connect, exec, write, syscall, device, read, accept or packet.
	Access       string   `json:"access"`
	Target       string   `json:"target"`
	OtherTargets int      `json:"otherTargets"`
	Count        uint64   `json:"count"`
	Programs     []string `json:"programs"`
	// Sandbox is empty if there were several.
	Sandbox string `json:"sandbox,omitempty"`
	// Reason and Rule are spelt as in events. Cause has them in words.
	Reason string `json:"reason"`
	Rule   string `json:"rule"`
	Cause  string `json:"cause"`
	// AllowBy is a policy's line that would allow it, and Grant a command that would for a live sandbox.
	AllowBy string `json:"allowBy,omitempty"`
	Grant   string `json:"grant,omitempty"`
	Note    string `json:"note,omitempty"`
}

// minSiblings is how many files of one directory are shown, and advised, as one.
const minSiblings = 4

// fold is groups that are shown as one: the first, with the counts of all.
type fold struct {
	group
	others int
	// parent is set if they are files in this directory.
	parent string
	// place is the fold's rank among those of its kind and outcome.
	place int
}

// Report returns what the events so far come to.
func (s *Summary) Report() Report {
	r := Report{
		Events: s.events, Unlisted: s.unlisted, Lost: s.lost, Denials: []Denial{}, SearchSuffixes: []string{},
		Notices: append(append([]Notice{}, s.notices.findings...), s.notices.others...),
	}
	groups := slices.SortedFunc(maps.Values(s.groups), func(a, b *group) int { return a.order - b.order })
	connected := map[string]bool{}
	for _, g := range groups {
		connected[g.name] = connected[g.name] || g.kind == kindConnect && g.outcome == audited
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool {
		if suffix := s.searchSuffix(g); suffix != "" {
			r.SearchMisses += g.count
			if !slices.Contains(r.SearchSuffixes, shown(suffix)) {
				r.SearchSuffixes = append(r.SearchSuffixes, shown(suffix))
			}
			return true
		}
		// An audited lookup leads to a connection, which tells the port too.
		return g.kind == kindLookup && g.outcome == audited && g.isDefault() && connected[g.name]
	})
	for _, f := range rank(foldGroups(groups)) {
		r.Denials = append(r.Denials, f.denial())
	}
	return r
}

// foldGroups joins the targets of one rule or one limit, and the files of one directory.
func foldGroups(groups []*group) (folds []*fold) {
	type foldKey struct {
		groupKey
		kind kind
	}
	keyOf := func(g *group) foldKey {
		key := foldKey{g.groupKey, g.kind}
		switch {
		case g.reason == api.Reason_REASON_SELF_PROTECTION || g.kind == kindSyscall:
			return foldKey{}
		case !g.isDefault():
			key.target = ""
		case (g.kind == kindRead || g.kind == kindWrite) && g.newName == "" && !g.truncated && isPlainPath(g.name) && isNarrow(path.Dir(g.name)):
			key.target = path.Dir(g.name)
		default:
			return foldKey{}
		}
		return key
	}
	sizes, joined := map[foldKey]int{}, map[foldKey]*fold{}
	for _, g := range groups {
		sizes[keyOf(g)]++
	}
	for _, g := range groups {
		key := keyOf(g)
		if f := joined[key]; f != nil {
			f.absorb(g.count, g.programs, g.sandbox)
			f.others, f.directory = f.others+1, f.directory || g.directory
			continue
		}
		f := &fold{group: *g}
		f.programs = append([]string{}, g.programs...)
		if key != (foldKey{}) && sizes[key] >= minSiblings {
			f.parent, joined[key] = key.target, f
		}
		folds = append(folds, f)
	}
	return folds
}

// rank lets the kinds take turns, so that many denied names don't push one denied write off the screen.
func rank(folds []*fold) []*fold {
	slices.SortStableFunc(folds, func(a, b *fold) int { return cmp.Compare(b.count, a.count) })
	var places [audited + 1][kinds]int
	for _, f := range folds {
		f.place = places[f.outcome][f.kind]
		places[f.outcome][f.kind]++
	}
	slices.SortFunc(folds, func(a, b *fold) int {
		return cmp.Or(cmp.Compare(a.outcome, b.outcome), cmp.Compare(a.place, b.place), cmp.Compare(a.kind, b.kind))
	})
	return folds
}

func (f *fold) denial() Denial {
	advice := f.advise()
	d := Denial{
		Outcome: [...]string{killed: "killed", denied: "denied", audited: "audited"}[f.outcome],
		Access:  kindNames[f.kind], Target: f.describe(), OtherTargets: f.others, Count: f.count, Programs: f.programs,
		Reason: word(f.reason, "REASON_"), Rule: f.rule, Cause: f.cause(),
		AllowBy: advice.rule, Grant: advice.grant, Note: advice.note,
	}
	if f.sandbox != nil {
		d.Sandbox = f.sandbox.id
	}
	return d
}
