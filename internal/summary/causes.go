package summary

import (
	"fmt"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

var causes = map[api.Reason]string{
	api.Reason_REASON_NO_RULE:         "no rule allows it",
	api.Reason_REASON_SELF_PROTECTION: "self-protection, which no policy can lift",
	api.Reason_REASON_PATH_TOO_LONG:   "the path is too long to be judged",
	api.Reason_REASON_OUTSIDE_ROOT:    "the file has no name under the sandbox's root",
	api.Reason_REASON_PATH_UNREADABLE: "the path changed while it was judged",
	api.Reason_REASON_MEMORY_BACKED:   "the program is in memory, not in a file",
	api.Reason_REASON_GAINS_ACCESS:    "the new name would give the file a right that it lacks",
	api.Reason_REASON_CHANGES_RULES:   "the directory's contents would come under other rules",
	api.Reason_REASON_SHADOWS_RULE:    "a link there would redirect a path that a rule protects",
	api.Reason_REASON_FIXED_MOUNTS:    "a policy with files or exec fixes the mounts",
	api.Reason_REASON_TOO_MANY_TASKS:  "the sandbox has as many tasks as it may",
	api.Reason_REASON_PROCESS_LIMIT:   "limits.processes is reached; 'palisade grant --limit' raises it",
	api.Reason_REASON_WRONG_PORT:      "the peer is allowed, but not this port or protocol",
	api.Reason_REASON_PRIVATE_ADDRESS: "the address is private",
	api.Reason_REASON_SPOOFED:         "the source address is not the sandbox's own",
	api.Reason_REASON_BAD_PACKET:      "it is malformed, or of a kind that is never passed",
	api.Reason_REASON_TOO_MANY_FLOWS:  "the sandbox has as many flows as it may",
	api.Reason_REASON_NOT_RESOLVER:    "port 53 is open only on the resolvers that --dns sets",
	api.Reason_REASON_NEVER_LOOKED_UP: "no allowed name led to this address",
	api.Reason_REASON_NAME_MISMATCH:   "the flow named a host that isn't allowed",
	api.Reason_REASON_UNREADABLE_NAME: "the flow showed no name; other protocols need 'inspect: none' on the rule",
	api.Reason_REASON_BAD_QUERY:       "the query is malformed, or of a kind that is never passed",
	api.Reason_REASON_TOO_MANY_NAMES:  "the sandbox has as many names or queries as it may",
	api.Reason_REASON_ISOLATED:        "the sandbox was isolated; 'palisade release' reconnects it",
	api.Reason_REASON_BYTE_LIMIT:      "limits.egressBytes is reached; 'palisade grant --limit' raises it",
	api.Reason_REASON_DEADLINE:        "limits.duration is reached; 'palisade grant --limit' raises it",

	api.Reason_REASON_VMM_CONFINED:       "the VMM is confined, and may have been taken over; if the file is its own, add it to vmmPaths or --vmm-path",
	api.Reason_REASON_DEVICE_NOT_GRANTED: "devices.vfio doesn't grant the device, or devices.max is reached",
	api.Reason_REASON_DEVICE_IN_USE:      "a sandbox owns the device, and it serves one at a time",
}

func (g *group) cause() string {
	if g.reason == api.Reason_REASON_RULE || g.reason == api.Reason_REASON_KILL_FAILED {
		return "the rule at " + g.rule + " forbids it, and no grant can lift that"
	}
	if text, ok := causes[g.reason]; ok {
		return text
	}
	return word(g.reason, "REASON_")
}

// word spells a value as events do.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
