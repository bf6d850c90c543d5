package summary

import (
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// searchSuffix returns what a resolver added to a name on its way through its
// search list, or "" if g is not such a miss. The list isn't known, so it is
// inferred from the other names that were looked up.
func (s *Summary) searchSuffix(g *group) string {
	if g.kind != kindLookup || g.reason != api.Reason_REASON_NO_RULE {
		return ""
	}
	labels := strings.Split(g.name, ".")
	local := slices.Contains([]string{"local", "internal", "localdomain", "lan"}, labels[len(labels)-1])
	for i := 1; i < len(labels); i++ {
		start, suffix := strings.Join(labels[:i], "."), strings.Join(labels[i:], ".")
		// A lookup of "pypi" doesn't explain pypi.org, nor one of example.com, example.com.au.
		if _, asked := s.names[start]; asked && (local || i > 1 && len(labels)-i > 1) {
			return suffix
		}
		// In Kubernetes, db.team is found as db.team.svc.cluster.local after a miss in the pod's own namespace.
		if local && i+1 < len(labels) && s.names[start+"."+strings.Join(labels[i+1:], ".")] {
			return suffix
		}
	}
	return ""
}
