// Package cloudhypervisor is the adapter for Cloud Hypervisor.
package cloudhypervisor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// VMM is one Cloud Hypervisor process.
type VMM struct {
	flags flags
	api   adapter.Address
	// booted is set once the VM has been seen to have booted.
	booted bool
}

// New returns the adapter for a process with these arguments.
func New(args []string) *VMM {
	h := &VMM{flags: parseFlags(args)}
	socket := h.flags.one("api-socket")
	options := parseOptions(socket)
	if fd, err := strconv.Atoi(options["fd"]); err == nil {
		h.api.FD = fd
	} else if h.api.Path = options["path"]; h.api.Path == "" {
		h.api.Path = socket
	}
	return h
}

type vmInfo struct {
	State  string
	Config vmConfig
}

// info returns no state if there is no VM.
func (h *VMM) info(ctx context.Context, v proc.View) (vmInfo, error) {
	info, err := adapter.Get[vmInfo](ctx, v, h.api, "/api/v1/vm.info")
	// Older releases answer every error with 500.
	if refusal, ok := errors.AsType[*adapter.Refusal](err); ok &&
		(refusal.Status == http.StatusNotFound || strings.Contains(refusal.Body, "VmNotCreated") || strings.Contains(refusal.Body, "VM is not created")) {
		return vmInfo{}, nil
	}
	if err == nil && info.State == "" {
		err = errors.New("the VMM reports no state")
	}
	return info, err
}

// State counts a VM that was shut down as created, since it can boot again.
func (h *VMM) State(ctx context.Context, v proc.View) (adapter.State, error) {
	info, err := h.info(ctx, v)
	switch info.State {
	case "":
		return adapter.Unconfigured, err
	case "Created", "Shutdown":
		// A VM from the command line is created for a moment, and then boots unasked.
		if !h.booted && h.flags.bootsAtOnce() && v.Age() < adapter.SetUpTime {
			return adapter.Unconfigured, err
		}
		return adapter.Created, err
	case "Running":
		h.booted = true
		return adapter.Running, err
	case "Paused", "BreakPoint":
		h.booted = true
		return adapter.Paused, err
	}
	return 0, fmt.Errorf("the VMM reports the unknown state %q", adapter.Text(info.State))
}

// Change boots, pauses or resumes the VM.
func (h *VMM) Change(ctx context.Context, v proc.View, from adapter.State) error {
	action := map[adapter.State]string{adapter.Created: "boot", adapter.Running: "pause", adapter.Paused: "resume"}[from]
	_, err := adapter.Call(ctx, v, h.api, http.MethodPut, "/api/v1/vm."+action, "")
	return err
}

// ObservedState goes by the processors' threads, which start when all else is set up.
func (h *VMM) ObservedState(v proc.View) adapter.State {
	switch {
	case !v.HasThread("vcpu"):
		return adapter.Unconfigured
	case h.flags.one("dbus-service-name") != "" && v.Parked():
		return adapter.Paused
	}
	return adapter.Running
}

// Config asks for the configuration.
func (h *VMM) Config(ctx context.Context, v proc.View, _ *proc.Root) (adapter.Config, error) {
	info, err := h.info(ctx, v)
	return h.describe(info.Config), err
}

// StartingConfig reads the command line.
func (h *VMM) StartingConfig(proc.View, *proc.Root) adapter.Config {
	config := h.describe(h.flags.vm())
	if h.api != (adapter.Address{}) || h.flags.one("dbus-service-name") != "" {
		config.Unasked()
	}
	return config
}
