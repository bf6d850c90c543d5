package control

import (
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// Matches reports whether sandbox has one of the selector's IDs, if it has any,
// and all of its labels. An empty selector matches all, also a nil sandbox.
func Matches(selector *api.Selector, sandbox *api.Sandbox) bool {
	if ids := selector.GetIds(); len(ids) > 0 && (sandbox == nil || !slices.Contains(ids, sandbox.Id)) {
		return false
	}
	for key, want := range selector.GetLabels() {
		if value, ok := sandbox.GetLabels()[key]; !ok || value != want {
			return false
		}
	}
	return true
}
