package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

const (
	// vmmPatience is how long a VMM gets to answer where something urgent waits for it.
	vmmPatience = 2 * time.Second
	// resumePatience is how long it gets to resume its VM. A stop doesn't wait for that.
	resumePatience = 10 * time.Second
)

// machine is what a record keeps of a VM. Like the record, it is immutable.
type machine struct {
	Kind    vmm.Kind        `json:"kind"`
	Process workload.Record `json:"process"`
	KVM     bool            `json:"kvm,omitempty"`
	// Files are fixed at the attach, as a VMM that is taken over can say anything.
	Files table.VMMFiles `json:"files"`
	// Unconfined says why this kernel's programs don't confine the VMM.
	Unconfined string `json:"unconfined,omitempty"`
	// FindsTaps is set if each tap that the VMM holds is to be guarded. Hints give their addresses.
	FindsTaps bool            `json:"findsTaps,omitempty"`
	Hints     []*api.LinkSpec `json:"hints,omitempty"`
	// Opened names the taps that the VMM held at the attach, and the hinted ones that it has held since.
	Opened []string `json:"opened,omitempty"`
	// Bypasses are its network interfaces that no link's rules cover, and Uncovered its other channels.
	Bypasses  []string `json:"bypasses,omitempty"`
	Uncovered []string `json:"uncovered,omitempty"`
}

// findsTaps reports whether its links follow the taps that its VMM holds.
func (r *record) findsTaps() bool { return r.VM != nil && r.VM.FindsTaps }

// editVM gives r a changed copy of its machine.
func (r *record) editVM(edit func(*machine)) {
	next := *r.VM
	edit(&next)
	r.VM = &next
}

// vmClass is the boundary class of a VM.
func (r *record) vmClass() string {
	switch {
	case slices.ContainsFunc(r.Devices, func(d *api.PciDevice) bool { return len(d.GetProblems()) > 0 }):
		return "microvm-unsafe-dma"
	case !r.VM.KVM:
		return "emulated-vm"
	case len(r.Devices) > 0:
		return "microvm-iommu"
	}
	return "microvm"
}

// openMachine returns the VMM of an adopted sandbox, which may have ended, or nil if it is no VM.
func (a *Agent) openMachine(r *record) (m *vmm.Machine, err error) {
	if r.VM == nil {
		return m, nil
	}
	m = vmm.Reopen(r.VM.Process.PID, r.VM.Kind)
	// This check comes second, so that it vouches for what was opened.
	process, err := a.workloads.Open(r.VM.Process)
	if err != nil {
		return nil, err
	}
	if process.Leader() != r.VM.Process.PID {
		m = vmm.Reopen(0, r.VM.Kind)
	}
	return m, process.Close()
}

// vmmPolicy returns the rules for the sandbox's VMM, and lets events cite them.
func (s *sandbox) vmmPolicy() (*policies.Policy, error) {
	policy, err := policies.ForVMM(s.now().VM.Files)
	if err == nil {
		s.cite(policy, policy.Rules())
	}
	return policy, err
}

// confineVMM leaves alone the other processes of its cgroup, as a file server opens files for the guest.
func (s *sandbox) confineVMM() error {
	policy, err := s.vmmPolicy()
	var compiled table.Table
	if err == nil {
		compiled, err = policy.Compile(nil)
	}
	if err == nil {
		err = s.kernel.Confine(enforcer.Scope{PID: s.machine.PID(), VMM: true}, compiled)
	}
	if err != nil {
		return fmt.Errorf("confine the VMM: %w", err)
	}
	return nil
}

// establishVM puts in force what a VM has beyond its links. It waits for the
// guest only if something depends on that, and a caller is waiting too.
func (s *sandbox) establishVM(ctx context.Context, request *api.AttachRequest) (warnings []string, err error) {
	r := s.now()
	if r.hasMembers() {
		// The grants come first, or an honest VMM could be refused a device in between.
		if err := s.grantDevices(r); err != nil {
			return nil, err
		}
		if err := s.confineVMM(); err != nil {
			return nil, err
		}
	}
	if err := s.claimDevices(r.Devices); err != nil {
		return nil, err
	}
	if starts(request) {
		if err := s.startVM(ctx); err != nil {
			return nil, err
		}
	}
	if !r.hasGuest() {
		return nil, nil
	}
	g := s.dialGuest()
	switch wait := request.GetWait(); {
	case r.Discovered, wait == nil && request.GetGuest() == "" && !r.expectsGuest():
		return nil, nil
	case wait != nil && wait.AsDuration() == 0:
		return []string{"the guest was not waited for, so only the host's rules hold until its sensor answers"}, nil
	}
	return s.confineGuest(ctx, g, cmp.Or(request.GetWait().AsDuration(), s.agent.guestWait()))
}

// unstartVM undoes startVM for an attach that failed. The links stay closed, as the VM may run on.
func (s *sandbox) unstartVM() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), actionPatience)
	defer cancel()
	if err := s.machine.Pause(ctx); err != nil && !errors.Is(err, vmm.ErrGone) {
		return fmt.Errorf("the VM was started and can't be paused again, so it runs with its links closed: %w", err)
	}
	return nil
}

// startVM boots or resumes the VM, unless a hold would keep it from running.
func (s *sandbox) startVM(ctx context.Context) error {
	for _, h := range s.agent.holds.matching(s.now()) {
		if h.Action != api.ChangeKind_CHANGE_KIND_ISOLATE {
			return fmt.Errorf("the VM was not started, as it comes under the %s: %s", h.describe(), h.Reason)
		}
		if err := s.kernel.Isolate(true); err != nil {
			return err
		}
	}
	state, err := s.machine.State(ctx)
	if err == nil && state != vmm.Running {
		if err = s.store(func(r *record) { r.StartedVM = true }); err == nil {
			err = s.machine.Resume(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("start the VM: %w", err)
	}
	return nil
}

// pauseVM spares a guest the sight of its clocks jumping when it is thawed. The freeze doesn't depend on it.
func (s *sandbox) pauseVM() error {
	if s.machine == nil || s.now().Launch != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.agent.life, vmmPatience)
	defer cancel()
	if state, _ := s.machine.State(ctx); state != vmm.Running {
		return nil
	}
	stored := s.store(func(r *record) { r.Paused = true })
	// After any other error the request may still take effect.
	if errors.Is(s.machine.Pause(ctx), vmm.ErrNoAPI) {
		return s.store(func(r *record) { r.Paused = false })
	}
	return stored
}

// resumeVM undoes pauseVM.
func (s *sandbox) resumeVM() error {
	if r := s.now(); !r.Paused || r.Stopped != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.unstopped, resumePatience)
	defer cancel()
	if err := s.machine.Resume(ctx); err != nil && !errors.Is(err, vmm.ErrGone) {
		return fmt.Errorf("resume the VM: %w", err)
	}
	return nil
}

// isPaused asks the VMM whether its guest is standing still. One that doesn't say so counts as running.
func (s *sandbox) isPaused(ctx context.Context) bool {
	if s.machine == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, vmmPatience)
	defer cancel()
	state, err := s.machine.State(ctx)
	return err == nil && state != vmm.Running
}
