// Package doctor finds out, by trying, which sandboxes a host can run.
package doctor

import (
	"context"
	"slices"
	"strings"
)

// Options name what a run would be given.
type Options struct {
	// Guest is the path of palisade-guest.
	Guest string
	// Kernel is the guest kernel's file, or "" for the default.
	Kernel string
}

// Report is what a host offers, and what follows from that.
type Report struct {
	Checks     []Check    `json:"checks"`
	Devices    []Device   `json:"devices,omitempty"`
	Boundaries []Boundary `json:"boundaries,omitempty"`
}

// HasFailure reports whether any check failed.
func (r Report) HasFailure() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.State == Failed })
}

// Check is the result of one probe.
type Check struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Detail is what was found: the cause, unless the state is OK.
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// State is how a probe came out.
type State string

// The states.
const (
	OK State = "ok"
	// Warning means that sandboxes run, but with less than they could have.
	Warning State = "warning"
	// Failed means that some kind of sandbox can't run.
	Failed State = "failed"
	// Unknown means that the probe could not tell.
	Unknown State = "unknown"
)

// The checks' names.
const (
	checkPrivileges  = "privileges"
	checkKernel      = "kernel"
	checkBTF         = "btf"
	checkLSM         = "bpf-lsm"
	checkBPFFS       = "bpffs"
	checkCgroup      = "cgroup-v2"
	checkTC          = "tc"
	checkTun         = "tun"
	checkVeth        = "veth"
	checkNAT         = "nat"
	checkForwarding  = "forwarding"
	checkGuest       = "palisade-guest"
	checkQEMU        = "qemu"
	checkVirtiofsd   = "virtiofsd"
	checkBusyBox     = "busybox"
	checkGuestKernel = "guest-kernel"
	checkGuestLSM    = "guest-bpf-lsm"
	checkKVM         = "kvm"
	checkIOMMU       = "iommu"

	checkGuestLSMList = "guest-lsm-list"
	checkGuestChannel = "guest-channel"
)

// Examine probes the host. Links and rules are tried in network namespaces that
// vanish afterwards. All that can remain is the cached answer about KVM, and
// modules that the kernel loaded on demand.
func Examine(ctx context.Context, options Options) Report {
	var checks []Check
	add := func(name string, check Check) {
		check.Name = name
		checks = append(checks, check)
	}
	privileges := probePrivileges()
	privileged := func(probe func() Check) Check {
		if privileges.State != OK {
			return Check{State: Unknown, Detail: "not tried without privileges"}
		}
		return probe()
	}
	add(checkPrivileges, privileges)
	add(checkKernel, probeKernel())
	add(checkBTF, probeBTF())
	add(checkLSM, privileged(probeLSM))
	add(checkBPFFS, privileged(probeBPFFS))
	add(checkCgroup, privileged(probeCgroup))
	add(checkTC, privileged(probeTC))
	add(checkTun, privileged(probeTun))
	add(checkVeth, privileged(probeVeth))
	add(checkNAT, privileged(probeNAT))
	add(checkForwarding, privileged(probeForwarding))
	add(checkGuest, probeGuest(options.Guest))
	add(checkQEMU, probeQEMU(ctx))
	add(checkVirtiofsd, probeVirtiofsd(ctx))
	add(checkBusyBox, probeBusyBox())
	add(checkGuestKernel, probeGuestKernel(options.Kernel))
	add(checkGuestLSM, probeGuestLSM(options.Kernel))

	kvm := Check{State: Unknown, Detail: "not tried, as no VM can start"}
	if len(unmet(checks, checkPrivileges, checkQEMU, checkGuestKernel)) == 0 {
		kvm = probeKVM(ctx, options.Kernel)
	}
	add(checkKVM, kvm)
	devices, iommu := probeDevices()
	add(checkIOMMU, iommu)
	return Report{Checks: checks, Devices: devices, Boundaries: boundaries(checks)}
}

func passed(detail string) Check { return Check{State: OK, Detail: detail} }

func failed(cause error, remedy string) Check {
	return Check{State: Failed, Detail: cause.Error(), Remedy: remedy}
}

// explained takes an error that reads "cause; remedy", as those that users see do.
func explained(state State, err error, fallback string) Check {
	text := err.Error()
	if at := strings.LastIndex(text, "; "); at >= 0 {
		return Check{State: state, Detail: text[:at], Remedy: text[at+2:]}
	}
	return Check{State: state, Detail: text, Remedy: fallback}
}
