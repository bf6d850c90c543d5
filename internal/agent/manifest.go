package agent

import (
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// newManifest describes a sandbox whose enforcement is confirmed. lsm is why
// the workload's kernel runs no LSM programs, or nil if it does. inspects is
// whether any flow must show a name in its first message.
func newManifest(spec Spec, info vmm.Info, lsm error, inspects bool) *api.Manifest {
	manifest := &api.Manifest{Boundary: info.Class, Kernel: info.Kernel, Uncovered: append(uncovered(spec, lsm), unseenByNames(spec, inspects)...)}
	add := func(name string, where api.Source, state api.ControlState, reason string) {
		manifest.Controls = append(manifest.Controls, &api.Control{Name: name, Where: where, State: state, Reason: reason})
	}

	kernel := api.Source_SOURCE_HOST
	if spec.Machine.Boundary == vmm.VM {
		kernel = api.Source_SOURCE_GUEST
	}
	for _, name := range []string{"files", "exec", "syscalls", "trace", "self-protection"} {
		switch section := spec.Policy.Section(name); {
		case lsm != nil:
			add(name, kernel, api.ControlState_CONTROL_STATE_UNAVAILABLE, lsm.Error())
		case section.Present || name == "trace" || name == "self-protection":
			add(name, kernel, stateOf(section), "")
		default:
			add(name, kernel, api.ControlState_CONTROL_STATE_NOT_REQUESTED, "")
		}
	}

	// These deny by default, whether or not the policy mentions them.
	for _, name := range []string{"egress", "ingress", "anti-spoofing"} {
		add(name, api.Source_SOURCE_HOST, stateOf(spec.Policy.Section(name)), "")
	}
	egress := stateOf(spec.Policy.Section("egress"))
	add("dns", api.Source_SOURCE_HOST, egress, "")
	if !inspects {
		egress = api.ControlState_CONTROL_STATE_NOT_REQUESTED
	}
	add("inspect", api.Source_SOURCE_HOST, egress, "")
	if spec.Machine.Boundary == vmm.VM {
		add("vmm-confinement", api.Source_SOURCE_HOST, api.ControlState_CONTROL_STATE_UNAVAILABLE, "no policy is applied to the VMM's own processes on the host")
	}
	return manifest
}

func stateOf(section policies.SectionState) api.ControlState {
	if section.Audited {
		return api.ControlState_CONTROL_STATE_AUDITED
	}
	return api.ControlState_CONTROL_STATE_ENFORCED
}

// unseenByNames lists what passes although the policy judges by name.
func unseenByNames(spec Spec, inspects bool) (channels []string) {
	if len(keysAmong(spec.Policy, "egress.allow.host")) > 0 {
		channels = append(channels,
			"other hosts at an allowed name's address, on ports that are not inspected",
			"data in the DNS queries for allowed names")
	}
	if inspects {
		channels = append(channels, "names after a flow's first ClientHello or request, or encrypted in it: a Host inside TLS, later requests, ECH")
	}
	if len(keysAmong(spec.Policy, "egress.proxies")) > 0 {
		channels = append(channels, "the address that a proxy finds for an allowed name, and what its tunnel carries")
	}
	return channels
}

func uncovered(spec Spec, lsm error) []string {
	channels := []string{"standard input, output and error"}
	if spec.Machine.Workspace != "" && !spec.Machine.WorkspaceReadOnly {
		channels = append(channels, "what the host does with the workspace's files")
	}
	if spec.Machine.Boundary == vmm.Process && lsm != nil {
		channels = append(channels, "the host's files and Unix sockets, as far as the workload's user may use them")
	}
	if user, _, _ := strings.Cut(spec.Command.User, ":"); spec.Machine.Boundary == vmm.Process && lsm == nil &&
		(user == "" || user == "root" || user == "0") && !spec.Policy.Section("files").Allowlist {
		channels = append(channels, "the host's files that root owns, which no files allowlist limits")
	}
	return channels
}
