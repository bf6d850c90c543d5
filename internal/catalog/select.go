package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// Select returns the name of the policy whose match has the most keys among
// those that labels satisfy, or nothing if there is none. A tie is an error.
func (c *Catalog) Select(labels map[string]string) (string, error) {
	entries := c.current.Load().entries
	var best []string
	most, seen := 1, map[*policies.Policy]bool{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		// A policy can go by two names.
		policy := entries[name].policy
		if policy == nil || seen[policy] {
			continue
		}
		seen[policy] = true
		if keys := policy.Matches(labels); keys > most {
			most, best = keys, []string{name}
		} else if keys == most {
			best = append(best, name)
		}
	}
	if len(best) > 1 {
		return "", fmt.Errorf("the policies %s match it equally well; add a key to the match of one", strings.Join(best, ", "))
	}
	return strings.Join(best, ""), nil
}
