package policies

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxResolvedBytes bounds the resolved prefixes of all rules together.
const maxResolvedBytes = 16 << 20

// Prefixes lists, sorted, the paths that precede the first wildcard of each
// path rule. Compile takes what they resolve to in the sandbox's root.
func (p *Policy) Prefixes() []string {
	var prefixes []string
	for _, r := range p.paths {
		if prefix, _ := r.glob.Split(); prefix != "" {
			prefixes = append(prefixes, prefix)
		}
	}
	return sortedSet(prefixes)
}

// checkResolved refuses what no honest resolver returns.
func (p *Policy) checkResolved(resolved map[string]string) error {
	if len(resolved) == 0 {
		return nil
	}
	asked, total := map[string]bool{}, 0
	for _, r := range p.paths {
		prefix, _ := r.glob.Split()
		target, ok := resolved[prefix]
		if !ok || prefix == "" {
			continue
		}
		asked[prefix] = true
		if len(target) > table.MaxPath || !path.IsAbs(target) || path.Clean(target) != target || strings.Contains(target, "\x00") {
			return fmt.Errorf("%s: %q was resolved to %.120q, which isn't a clean absolute path of at most %d bytes", p.rules[r.index], prefix, target, table.MaxPath)
		}
		if total += len(target); total > maxResolvedBytes {
			return fmt.Errorf("%s: the resolved paths of the rules up to here are longer than the limit of %d MiB", p.rules[r.index], maxResolvedBytes>>20)
		}
	}
	if len(asked) < len(resolved) {
		unasked := slices.DeleteFunc(slices.Collect(maps.Keys(resolved)), func(prefix string) bool { return asked[prefix] })
		return fmt.Errorf("%.120q was resolved, but no rule starts with it", slices.Min(unasked))
	}
	return nil
}
