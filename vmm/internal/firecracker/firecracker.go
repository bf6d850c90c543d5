// Package firecracker is the adapter for Firecracker, jailed or not.
package firecracker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

const defaultSocket = "/run/firecracker.socket"

// VMM is one Firecracker process.
type VMM struct {
	args []string
	api  adapter.Address
}

// New returns the adapter for a process with these arguments.
func New(args []string) *VMM {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	f := &VMM{args: args}
	if !slices.Contains(args, "--no-api") {
		f.api.Path = cmp.Or(f.flag("--api-sock"), defaultSocket)
	}
	return f
}

// FromJailer reports whether these are the arguments that the jailer gives its program, which may have any name.
func FromJailer(args []string) bool {
	return len(args) >= 6 && args[0] == "--id" && args[2] == "--start-time-us" && args[4] == "--start-time-cpu-us"
}

func (f *VMM) flag(name string) string {
	if i := slices.Index(f.args, name); i >= 0 && i+1 < len(f.args) {
		return f.args[i+1]
	}
	return ""
}

// State counts a VM as created once it has a kernel, which is all that it needs to boot.
func (f *VMM) State(ctx context.Context, v proc.View) (adapter.State, error) {
	info, err := adapter.Get[struct{ State string }](ctx, v, f.api, "/")
	if err != nil {
		return 0, err
	}
	switch info.State {
	case "Running":
		return adapter.Running, nil
	case "Paused":
		return adapter.Paused, nil
	case "Not started":
		vm, err := adapter.Get[vmConfig](ctx, v, f.api, "/vm/config")
		if err != nil || vm.Boot.Kernel == "" {
			return adapter.Unconfigured, err
		}
		return adapter.Created, nil
	}
	return 0, fmt.Errorf("the VMM reports the unknown state %q", adapter.Text(info.State))
}

// Change boots, pauses or resumes the VM.
func (f *VMM) Change(ctx context.Context, v proc.View, from adapter.State) error {
	method, resource, body := http.MethodPatch, "/vm", `{"state":"Resumed"}`
	switch from {
	case adapter.Created:
		method, resource, body = http.MethodPut, "/actions", `{"action_type":"InstanceStart"}`
	case adapter.Running:
		body = `{"state":"Paused"}`
	}
	_, err := adapter.Call(ctx, v, f.api, method, resource, body)
	return err
}

// ObservedState goes by the processors' threads, which start when all else is set up.
func (f *VMM) ObservedState(v proc.View) adapter.State {
	if v.HasThread("fc_vcpu") {
		return adapter.Running
	}
	return adapter.Unconfigured
}

// Config asks for the configuration.
func (f *VMM) Config(ctx context.Context, v proc.View, _ *proc.Root) (adapter.Config, error) {
	vm, err := adapter.Get[vmConfig](ctx, v, f.api, "/vm/config")
	return f.describe(vm), err
}

// StartingConfig reads the configuration file, if there still is one.
func (f *VMM) StartingConfig(v proc.View, root *proc.Root) adapter.Config {
	var vm vmConfig
	data, err := root.ReadFile(f.flag("--config-file"))
	if err == nil {
		err = json.Unmarshal(data, &vm)
	}
	// Besides its API, vsock is all that Firecracker listens for. The file may be another VM's by now.
	sockets, _ := v.Sockets()
	for _, s := range sockets {
		if s.Listening && s.Name != f.api.Path {
			vm.Vsock.Path = s.Name
		}
	}
	config := f.describe(vm)
	if err != nil || f.api.Path != "" {
		config.Unasked()
	}
	return config
}

// vmConfig is the API's FullVmConfiguration, which is also the format of the configuration file.
type vmConfig struct {
	Boot struct {
		Kernel string `json:"kernel_image_path"`
		Initrd string `json:"initrd_path"`
		Args   string `json:"boot_args"`
	} `json:"boot-source"`
	Drives []struct {
		Path     string `json:"path_on_host"`
		ReadOnly bool   `json:"is_read_only"`
		Socket   string
	}
	Pmem []struct {
		Path     string `json:"path_on_host"`
		ReadOnly bool   `json:"read_only"`
	}
	NICs []struct {
		Tap string `json:"host_dev_name"`
		MAC string `json:"guest_mac"`
	} `json:"network-interfaces"`
	Vsock struct {
		Path string `json:"uds_path"`
	}
	Logger struct {
		Path string `json:"log_path"`
	}
	Metrics struct {
		Path string `json:"metrics_path"`
	}
	MMDS struct {
		NICs []string `json:"network_interfaces"`
	} `json:"mmds-config"`
}

func (f *VMM) describe(vm vmConfig) adapter.Config {
	c := adapter.Config{
		Name: f.flag("--id"), CommandLine: vm.Boot.Args,
		Read:  []string{vm.Boot.Kernel, vm.Boot.Initrd, f.flag("--config-file"), f.flag("--metadata"), f.flag("--seccomp-filter")},
		Write: []string{f.api.Path, vm.Logger.Path, vm.Metrics.Path, f.flag("--log-path"), f.flag("--metrics-path")},
	}
	for _, drive := range vm.Drives {
		c.AddFile(drive.Path, drive.ReadOnly)
		if drive.Socket != "" {
			c.AddFile(drive.Socket, false)
			c.Uncover("a vhost-user disk", drive.Socket)
		}
	}
	for _, memory := range vm.Pmem {
		c.AddFile(memory.Path, memory.ReadOnly)
	}
	for _, nic := range vm.NICs {
		c.NICs = append(c.NICs, adapter.NIC{Tap: nic.Tap, MAC: nic.MAC})
	}
	if vm.Vsock.Path != "" {
		c.SetHybridVsock(vm.Vsock.Path)
	}
	if len(vm.MMDS.NICs) > 0 {
		c.Uncover("Firecracker's metadata service", "")
	}
	c.Uncover("the serial console", "")
	return c
}
