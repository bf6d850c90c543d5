package agent

import (
	"strings"

	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

// plantable returns a test of whether a workload, this one's predecessor or its
// author, could have put a symbolic link at a path. That is so anywhere in the
// workspace and, where changes outlast the sandbox, wherever a grant lets it write.
func plantable(spec Spec, resolution resolve.Resolution) func(link string) bool {
	lasting := spec.Machine.Boundary == vmm.Process && spec.Policy.Section("files").Allowlist
	evaluator := spec.Policy.Evaluator(resolution.Paths)
	known := map[string]bool{}
	return func(link string) bool {
		if spec.Machine.Workspace != "" && strings.HasPrefix(link, "/workspace/") {
			return true
		}
		writable, ok := known[link]
		if !ok {
			writable = lasting && evaluator.Decide(link, table.Write).Action == table.Allow
			known[link] = writable
		}
		return writable
	}
}
