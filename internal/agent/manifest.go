package agent

import (
	"cmp"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// manifest says what really confines a sandbox whose rules are in force.
func (s *sandbox) manifest() *api.Manifest {
	r := s.now()
	manifest := &api.Manifest{Boundary: r.Boundary, Kernel: r.Kernel, Devices: r.Devices, Uncovered: slices.Concat(r.uncovered(), r.unseenByNames(s.inspects.Load()))}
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
	if r.VM != nil {
		kernel, manifest.Vmm = api.Source_SOURCE_GUEST, string(r.VM.Kind)
	}
	// inKernel adds a control of the workload's own kernel.
	inKernel := func(name string, requested, audited bool) {
		lacking := r.NoLSM
		if r.hasGuest() && !r.expectsGuest() {
			lacking = cmp.Or(lacking, noSensor)
		}
		if control := add(name, kernel, requested, audited, lacking); requested && lacking == "" && s.guestDoubt() != "" {
			control.State, control.Reason = api.ControlState_CONTROL_STATE_DEGRADED, s.guestDoubt()
		}
	}
	for _, name := range []string{"files", "exec", "syscalls", "trace", "self-protection"} {
		section := r.policy.Section(name)
		inKernel(name, section.Present || name == "trace" || name == "self-protection", section.Audited)
	}
	// These deny by default, whether or not the policy mentions them.
	for _, name := range []string{"egress", "ingress", "anti-spoofing"} {
		if control := add(name, host, true, r.policy.Section(name).Audited, r.NoLink); s.unplugged.Load() != nil {
			control.State, control.Reason = api.ControlState_CONTROL_STATE_DEGRADED, linkDeleted
		} else if r.NoLink == "" && r.bypass() != "" {
			control.State, control.Reason = api.ControlState_CONTROL_STATE_DEGRADED, r.bypass()
		}
	}
	audited := r.policy.Section("egress").Audited
	if dns, cause := add("dns", host, true, audited, r.NoLink), text(&s.noRelay); cause != "" && dns.GetReason() == "" {
		dns.State, dns.Reason = api.ControlState_CONTROL_STATE_DEGRADED, cause
	}
	add("inspect", host, s.inspects.Load(), audited, r.NoLink)
	for _, key := range limitKeys {
		switch {
		case r.limit(key, nil) == 0:
		case key == processes:
			inKernel("limits."+key, true, r.policy.Limits().Audited)
		default:
			add("limits."+key, host, true, r.policy.Limits().Audited, "")
		}
	}
	add("devices", host, true, false, r.noHostLSM())
	if r.VM != nil {
		add("vmm-confinement", host, true, false, r.VM.Unconfined)
		if check := add("cross-check", host, true, false, s.noCrossCheck()); check.GetReason() == "" && s.guestDoubt() != "" {
			check.State, check.Reason = api.ControlState_CONTROL_STATE_DEGRADED, s.guestDoubt()
		}
	}
	return manifest
}

// noCrossCheck says why a VM's flows aren't compared with its guest's account of them.
func (s *sandbox) noCrossCheck() string {
	r := s.now()
	if !r.Guarded {
		return cmp.Or(r.NoLSM, noSensor)
	} else if err := s.report.stream.CrossCheck(); err != nil {
		return err.Error()
	}
	return ""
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
	switch {
	case r.Launch != nil:
		channels = slices.Clone(r.Launch.Uncovered)
	case r.VM != nil:
		channels = slices.Concat([]string{"the files and sockets that its VMM had open when it was attached"}, r.VM.Bypasses, r.VM.Uncovered)
	default:
		channels = []string{"the files and sockets that it had open when it was attached"}
	}
	if r.findsTaps() {
		channels = append(channels, "a tap that is plugged in later, for about a second, and any other network card for 10")
	} else if r.Launch == nil {
		channels = append(channels, "links that it gets after it was attached")
	}
	if len(r.Devices) > 0 {
		channels = append(channels, "whatever its PCI devices reach by themselves, such as a network")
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
