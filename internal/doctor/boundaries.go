package doctor

import "slices"

// Boundary says whether one value of run's --boundary works, and how well.
type Boundary struct {
	Name string `json:"name"`
	Runs bool   `json:"runs"`
	// Class is the boundary class that such a sandbox gets.
	Class string `json:"class,omitempty"`
	// Sections are those of a policy that it is known to enforce.
	Sections []string `json:"sections,omitempty"`
	// Limits are what it can't do, or may not be able to.
	Limits []string `json:"limits,omitempty"`
	// Needs names the checks that keep it from running.
	Needs []string `json:"needs,omitempty"`
}

// CanRun reports whether any kind of sandbox can run.
func (r Report) CanRun() bool {
	return slices.ContainsFunc(r.Boundaries, func(b Boundary) bool { return b.Runs })
}

func boundaries(checks []Check) []Boundary {
	vm := boundary(checks, "vm", "microvm", checkGuestLSM, checkTun, checkQEMU, checkGuestKernel)
	if vm.Runs {
		if stateOf(checks, checkKVM) != OK {
			vm.Class = "emulated-vm"
		}
		if stateOf(checks, checkVirtiofsd) != OK {
			vm.Limits = append(vm.Limits, "no --workspace, and no directory as --rootfs")
		}
		if stateOf(checks, checkBusyBox) != OK {
			vm.Limits = append(vm.Limits, "only with --rootfs")
		}
	}
	return []Boundary{vm, boundary(checks, "process", "process", checkLSM, checkVeth)}
}

// boundary judges one kind of sandbox. lsm is the check of the kernel that
// would run its workload, and needs are those that only this kind must pass.
func boundary(checks []Check, name, class, lsm string, needs ...string) Boundary {
	if stateOf(checks, checkPrivileges) != OK {
		return Boundary{Name: name, Needs: []string{checkPrivileges}}
	}
	common := []string{checkKernel, checkBTF, checkBPFFS, checkCgroup, checkTC, checkNAT, checkGuest}
	if missing := unmet(checks, append(common, needs...)...); len(missing) > 0 {
		return Boundary{Name: name, Needs: missing}
	}

	b := Boundary{Name: name, Runs: true, Class: class, Sections: []string{"egress", "ingress"}}
	switch stateOf(checks, lsm) {
	case OK:
		b.Sections = append([]string{"files", "exec", "syscalls", "trace"}, b.Sections...)
	case Unknown:
		b.Limits = append(b.Limits, "other sections only if its kernel turns out to have BPF LSM")
	default:
		b.Limits = append(b.Limits, "no other section, no process or file events, and no self-protection")
	}
	if stateOf(checks, checkForwarding) != OK {
		b.Limits = append(b.Limits, "the host's firewall may drop allowed traffic")
	}
	return b
}

// unmet returns those of the named checks that did not pass.
func unmet(checks []Check, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return stateOf(checks, name) == OK })
}

func stateOf(checks []Check, name string) State {
	for _, check := range checks {
		if check.Name == name {
			return check.State
		}
	}
	return Unknown
}
