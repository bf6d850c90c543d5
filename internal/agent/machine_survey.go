package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

const (
	// setupPatience is how long a VMM gets to finish setting its VM up.
	setupPatience = 30 * time.Second
	setupPoll     = 20 * time.Millisecond
	maxVMMPaths   = 64
)

// parseChannel reads a request's way to a guest, which may be empty.
func parseChannel(text string) (table.GuestChannel, error) {
	number, isVsock := strings.CutPrefix(text, "vsock:")
	cid, err := strconv.ParseUint(number, 10, 32)
	switch {
	case text == "":
		return table.GuestChannel{}, nil
	case filepath.IsAbs(text):
		return table.GuestChannel{Kind: table.Socket, Path: text}, nil
	case isVsock && err == nil && cid > 2:
		return table.GuestChannel{Kind: table.Vsock, CID: uint32(cid)}, nil
	}
	return table.GuestChannel{}, fmt.Errorf("the guest's socket %.200q must be an absolute path, or vsock:CID with a number from 3 up", text)
}

func describeChannel(c table.GuestChannel) string {
	if c.Kind == table.Vsock {
		return fmt.Sprint("vsock:", c.CID)
	}
	return c.Path
}

// checkMachine refuses what a request says of a VM, if that is wrong on any host.
func checkMachine(request *api.AttachRequest) error {
	paths := request.GetVmmPaths()
	if len(paths) > maxVMMPaths {
		return fmt.Errorf("%d paths were given for the VMM, and the limit is %d", len(paths), maxVMMPaths)
	}
	for _, path := range paths {
		if !filepath.IsAbs(path) || filepath.Clean(path) == "/" || strings.Contains(path, "*") {
			return fmt.Errorf("the VMM's path %.200q must be the absolute path of one file or directory", path)
		}
	}
	_, err := parseChannel(request.GetGuest())
	return err
}

func starts(request *api.AttachRequest) bool { return request.GetStart() || request.GetResume() != nil }

// findMachine measures the VM of the VMM whose process is pid.
func (a *Agent) findMachine(ctx context.Context, f *surveyed, request *api.AttachRequest, pid int) (err error) {
	r := f.record
	process, err := a.workloads.Find(pid, "")
	if err != nil {
		return err
	}
	if err := process.Close(); err != nil {
		return err
	}
	if f.machine, err = vmm.Open(pid); err != nil {
		return err
	}
	r.VM = &machine{Kind: f.machine.Kind(), Process: process.Record()}
	r.Guest, _ = parseChannel(request.GetGuest()) // it has been checked
	if r.Launch != nil {
		// Its launcher gave it all that it needs as descriptors, and no monitor.
		r.Guest.Kind = table.Serial
	} else if err := a.describeMachine(ctx, f, request); err != nil {
		return fmt.Errorf("examine %s process %d: %w", r.VM.Kind, pid, err)
	}
	if !r.hasGuest() {
		r.NoLSM = "the VM has no vsock device or virtio-serial port by which to reach a guest sensor"
	}
	if err := a.enforcer.ProbeLSM(); err != nil {
		r.VM.Unconfined = err.Error()
	}
	held, err := f.machine.Holdings()
	if err != nil {
		return err
	}
	if r.Devices, err = heldDevices(held, nil); err != nil {
		return err
	}
	r.VM.KVM, r.VM.Opened = r.VM.KVM || held.KVM, merged(held.TapNames(), nil)
	r.Boundary = r.vmClass()
	return nil
}

func (a *Agent) describeMachine(ctx context.Context, f *surveyed, request *api.AttachRequest) error {
	ctx, cancel := context.WithTimeoutCause(ctx, setupPatience,
		errors.New("it has no VM yet; configure one, or load its snapshot, and then attach it"))
	defer cancel()
	state, err := f.machine.State(ctx)
	for err == nil && state == vmm.Unconfigured && sleep(ctx, setupPoll) {
		state, err = f.machine.State(ctx)
	}
	if state == vmm.Unconfigured && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	described, err := f.machine.Describe(ctx)
	if err != nil {
		return err
	}
	r, vm := f.record, f.record.VM
	// The others open KVM when they boot, and can't without it. The watch measures that.
	vm.KVM = state == vmm.Created && vm.Kind != vmm.QEMU
	vm.Files, vm.Bypasses, vm.Uncovered = described.Files, described.Bypasses, described.Uncovered
	vm.Hints = slices.Concat(request.GetLinks(), described.Links, request.GetResume().GetLinks())
	if state == vmm.Created && !r.Discovered {
		f.cards = len(described.Links)
	}
	if !r.hasGuest() {
		r.Guest = described.Guest
	}
	more := slices.Concat(a.config.VMMPaths, request.GetVmmPaths())
	found, err := resolve.In(fmt.Sprintf("/proc/%d/root", f.machine.PID()), more)
	for _, path := range more {
		vm.Files.Write = append(vm.Files.Write, found.Paths[path])
	}
	return err
}

// findTaps returns the links that a request names, and the VMM's taps. A named veth stands in for those.
func (f *surveyed) findTaps(request *api.AttachRequest) ([]network.Located, error) {
	vm, pid := f.record.VM, f.machine.PID()
	taps, unguardable, err := network.LocateTaps(pid, vm.Hints)
	if err != nil {
		return nil, err
	}
	elsewhere := slices.DeleteFunc(slices.Clone(request.GetLinks()), func(spec *api.LinkSpec) bool {
		return request.GetNetns() == "" && slices.ContainsFunc(taps, func(tap network.Located) bool { return tap.Spec.GetName() == spec.GetName() })
	})
	var named []network.Located
	if len(elsewhere) > 0 {
		if named, err = network.Locate(request.GetNetns(), elsewhere, pid); err != nil {
			closeLocated(taps...)
			return nil, err
		}
	}
	if slices.ContainsFunc(named, func(l network.Located) bool { return l.Record.Kind == "veth" }) {
		closeLocated(taps...)
		return named, nil
	}
	vm.FindsTaps, vm.Bypasses = true, merged(vm.Bypasses, unguardable)
	for _, l := range named {
		if slices.ContainsFunc(taps, func(tap network.Located) bool { return samePlace(tap.Record, l.Record) }) {
			closeLocated(l)
		} else {
			taps = append(taps, l)
		}
	}
	if len(taps)+len(unguardable) < f.cards {
		closeLocated(taps...)
		return nil, errors.New("a network card of the VM has no tap yet, and one that is made at the boot would start unguarded; make the tap first, and name it in the VM's configuration")
	}
	return taps, nil
}

func closeLocated(links ...network.Located) {
	for _, l := range links {
		_ = l.Namespace.Close()
	}
}

// merged returns the texts of both lists, in order and once each.
func merged(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
