package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// guestKeys returns those of p's keys that the workload's own kernel enforces.
func guestKeys(p *policies.Policy) []policies.Key {
	return keysAmong(p, "files", "exec", "syscalls", "trace", "limits.processes")
}

// supports returns why the sandbox can't be held to all of p, if it can't.
func (r *record) supports(p *policies.Policy) error {
	return cmp.Or(r.kernelSupports(p), r.hostSupports(p))
}

// kernelSupports is supports for the kernel that runs the workload.
func (r *record) kernelSupports(p *policies.Policy) error {
	keys, cause := guestKeys(p), r.NoLSM
	if r.hasGuest() && r.Attached && !r.Guarded && !r.expectsGuest() {
		cause = cmp.Or(cause, noSensor)
	}
	if cause == "" || len(keys) == 0 {
		return nil
	}
	kernel, remedy := "this host's kernel", ""
	switch {
	case r.VM != nil && r.Launch != nil:
		kernel, remedy = "the guest's kernel", "; or give --kernel one that has it"
	case r.VM != nil:
		kernel = "the guest's kernel"
	case r.Launch != nil:
		remedy = "; or use --boundary vm, which enforces them in a kernel of its own"
	}
	return fmt.Errorf("%s can't enforce %s: %s%s", kernel, describeKeys(keys), cause, remedy)
}

// hostSupports is supports for the links, the devices and the boundary.
func (r *record) hostSupports(p *policies.Policy) error {
	if faults := r.hostFaults(p); len(faults) > 0 {
		return errors.New(faults[0])
	}
	return nil
}

// hostFaults gives all of hostSupports' reasons. A VM that can't have a guest sensor counts here too, as no guest will say so.
func (r *record) hostFaults(p *policies.Policy) (faults []string) {
	errs := []error{r.supportsLinks(p), r.supportsDevices(p)}
	if shortfall, remedy := r.riskShortfall(p); shortfall != "" && !r.AcceptWeaker {
		errs = append(errs, fmt.Errorf("%s; %s, or pass --accept-weaker-boundary", shortfall, remedy))
	}
	if r.VM != nil && !r.hasGuest() {
		errs = append(errs, r.kernelSupports(p))
	}
	for _, err := range errs {
		if err != nil {
			faults = append(faults, err.Error())
		}
	}
	return faults
}

func (r *record) supportsLinks(p *policies.Policy) error {
	keys := keysAmong(p, "egress", "ingress", "limits.egressBytes")
	if p.OnBreach() == "isolate" {
		keys = append(keys, keysAmong(p, "onBreach")...)
	}
	switch {
	case len(keys) > 0 && r.bypass() != "":
		return fmt.Errorf("%s would not hold: %s; give the VM only taps", describeKeys(keys), r.bypass())
	case len(keys) > 0 && r.NoLink != "":
		return fmt.Errorf("the sandbox has no link on which to enforce %s: %s; give it a link of its own, or name one with --link", describeKeys(keys), r.NoLink)
	case len(r.Links) > 0:
		return requireResolver(p, r.workingResolvers())
	}
	return nil
}

// bypass says how a VM's traffic can avoid its links, if it can.
func (r *record) bypass() string {
	if r.VM == nil || len(r.VM.Bypasses) == 0 {
		return ""
	}
	return "some of its traffic crosses no tap (" + strings.Join(r.VM.Bypasses, "; ") + ")"
}

// beyondIsolation says why cutting its links would not cut it off, if it wouldn't.
func (r *record) beyondIsolation() string { return cmp.Or(r.NoLink, r.bypass()) }

func (r *record) workingResolvers() []netip.Addr {
	if r.NoResolver {
		return nil
	}
	return r.Resolvers
}
