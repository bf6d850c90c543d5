package policies

import (
	"fmt"
	"slices"
)

// DistrustLinks returns a copy of p whose grants don't follow symbolic links
// that a workload could have made, and a warning for each such grant. Otherwise
// "out -> /" in a workspace would stretch a grant of /workspace/out/** over
// everything. Denials still follow every link.
//
// links maps some of Prefixes to where the links on their way lie.
func (p *Policy) DistrustLinks(links map[string][]string, untrusted func(link string) bool) (*Policy, []string) {
	wary := *p
	wary.paths = slices.Clone(p.paths)
	var warnings []string
	for i, r := range wary.paths {
		if !slices.Contains([]pathKind{filesRead, filesWrite, execAllow, traceIgnore}, r.kind) {
			continue
		}
		prefix, _ := r.glob.Split()
		if at := slices.IndexFunc(links[prefix], untrusted); at >= 0 {
			wary.paths[i].asWritten = true
			warnings = append(warnings, fmt.Sprintf(
				"%s: %q doesn't follow the link %q, which a workload could have made; if its target should be covered, name that",
				p.rules[r.index], r.text, links[prefix][at]))
		}
	}
	return &wary, warnings
}
