package agent

import (
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// manifest says what really confines a sandbox whose rules are in force.
func (s *sandbox) manifest() *api.Manifest {
	r := s.now()
	manifest := &api.Manifest{Boundary: r.Boundary, Kernel: r.Kernel, Uncovered: slices.Concat(r.uncovered(), r.unseenByNames(s.inspects.Load()))}
	// add takes why the control can't be had, if it can't.
	add := func(name string, where api.Source, requested, audited bool, lacking string) *api.Control {
		control := &api.Control{Name: name, Where: where, State: api.ControlState_CONTROL_STATE_ENFORCED}
		switch degraded := text(&s.degraded); {
		case lacking != "":
			control.State, control.Reason = api.ControlState_CONTROL_STATE_UNAVAILABLE, lacking
		case !requested:
			control.State = api.ControlState_CONTROL_STATE_NOT_REQUESTED
		case degraded != "" && where == api.Source_SOURCE_HOST:
			control.State, control.Reason = api.ControlState_CONTROL_STATE_DEGRADED, degraded
		case audited:
			control.State = api.ControlState_CONTROL_STATE_AUDITED
		}
		manifest.Controls = append(manifest.Controls, control)
		return control
	}

	host, kernel := api.Source_SOURCE_HOST, api.Source_SOURCE_HOST
	if r.isVM() {
		kernel = api.Source_SOURCE_GUEST
	}
	for _, name := range []string{"files", "exec", "syscalls", "trace", "self-protection"} {
		section := r.policy.Section(name)
		add(name, kernel, section.Present || name == "trace" || name == "self-protection", section.Audited, r.NoLSM)
	}
	// These deny by default, whether or not the policy mentions them.
	for _, name := range []string{"egress", "ingress", "anti-spoofing"} {
		if control := add(name, host, true, r.policy.Section(name).Audited, r.NoLink); s.unplugged.Load() != nil {
			control.State, control.Reason = api.ControlState_CONTROL_STATE_DEGRADED, linkDeleted
		}
	}
	audited := r.policy.Section("egress").Audited
	if dns, cause := add("dns", host, true, audited, r.NoLink), text(&s.noRelay); cause != "" && dns.GetReason() == "" {
		dns.State, dns.Reason = api.ControlState_CONTROL_STATE_DEGRADED, cause
	}
	add("inspect", host, s.inspects.Load(), audited, r.NoLink)
	for _, key := range limitKeys {
		if where := host; r.limit(key, nil) != 0 {
			if key == processes {
				where = kernel
			}
			add("limits."+key, where, true, r.policy.Limits().Audited, "")
		}
	}
	if r.isVM() {
		add("vmm-confinement", host, true, false, "no policy is applied to the VMM's own processes on the host")
	}
	return manifest
}

// unseenByNames lists what passes although the policy judges by name.
func (r *record) unseenByNames(inspects bool) (channels []string) {
	policy := r.policy.Policy
	if len(keysAmong(policy, "egress.allow.host")) > 0 {
		channels = append(channels,
			"other hosts at an allowed name's address, on ports that are not inspected",
			"data in the DNS queries for allowed names")
	}
	if inspects {
		channels = append(channels, "names after a flow's first ClientHello or request, or encrypted in it: a Host inside TLS, later requests, ECH")
	}
	if len(keysAmong(policy, "egress.proxies")) > 0 {
		channels = append(channels, "the address that a proxy finds for an allowed name, and what its tunnel carries")
	}
	return channels
}

func (r *record) uncovered() (channels []string) {
	if r.Launch == nil {
		channels = append(channels, "the files and sockets that it had open when it was attached", "links that it gets after it was attached")
	} else {
		channels = slices.Clone(r.Launch.Uncovered)
	}
	if r.NoLink != "" {
		channels = append(channels, "the network")
	}
	if r.Boundary != "process" {
		return channels
	}
	if r.NoLSM != "" {
		channels = append(channels, "the host's files and Unix sockets, as far as the workload's user may use them")
	} else if (r.Launch == nil || r.Launch.AsRoot) && !r.policy.Section("files").Allowlist {
		channels = append(channels, "the host's files that root owns, which no files allowlist limits")
	}
	return channels
}
