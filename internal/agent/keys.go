package agent

import (
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// enforcedKeys lists every policy key that this build acts on. A key that is
// missing here is refused, so a new one can't be ignored by accident.
var enforcedKeys = []string{
	"apiVersion", "name", "extends", "mode", "risk",
	// It selects among discovered sandboxes and asks for no control.
	"match",
	"files", "files.mode", "files.read", "files.write", "files.readOnly", "files.deny", "files.kill",
	"exec", "exec.mode", "exec.allow", "exec.deny", "exec.kill",
	"syscalls", "syscalls.mode", "syscalls.deny", "syscalls.kill",
	"trace", "trace.files", "trace.ignore", "trace.syscalls",
	"egress", "egress.mode", "egress.proxies",
	"egress.allow", "egress.allow.cidr", "egress.allow.ports", "egress.allow.protocol", "egress.allow.private",
	"egress.deny", "egress.deny.cidr", "egress.deny.ports", "egress.deny.protocol",
	"egress.allow.host", "egress.allow.inspect", "egress.deny.host",
	"ingress", "ingress.mode",
	"ingress.allow", "ingress.allow.cidr", "ingress.allow.ports", "ingress.allow.protocol",
	"ingress.deny", "ingress.deny.cidr", "ingress.deny.ports", "ingress.deny.protocol",
	"limits", "limits.duration", "limits.egressBytes", "limits.processes", "limits.denials", "onBreach",
	"devices", "devices.vfio", "devices.max", "onSilence",
}

// Unenforced returns the keys of p that this build can't enforce, leaving out
// those nested in another such key. No sandbox starts under a policy that has any.
func Unenforced(p *policies.Policy) []policies.Key {
	var keys []policies.Key
	for _, key := range p.Keys() {
		nested := slices.ContainsFunc(keys, func(outer policies.Key) bool {
			return strings.HasPrefix(key.Path, outer.Path+".")
		})
		if !nested && !slices.Contains(enforcedKeys, key.Path) {
			keys = append(keys, key)
		}
	}
	return keys
}

// CheckKeys returns an error that places each of p's unenforced keys, if it has any.
func CheckKeys(p *policies.Policy) error {
	keys := Unenforced(p)
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("this build can't enforce %s; remove what it can't enforce from the policy", describeKeys(keys))
}

// keysAmong returns those of the named keys that p uses.
func keysAmong(p *policies.Policy, paths ...string) []policies.Key {
	return slices.DeleteFunc(p.Keys(), func(key policies.Key) bool { return !slices.Contains(paths, key.Path) })
}

func describeKeys(keys []policies.Key) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = fmt.Sprintf("%s (%s)", key.Path, key.Where)
	}
	return strings.Join(names, ", ")
}
