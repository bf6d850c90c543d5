// Package vmm launches a sandbox, as a QEMU microVM or as a process in
// namespaces of its own, and talks to its init. It needs root.
//
// A Session is driven in this order: Launch, Start, Wait, Close. A VM's sensor
// has a stream of its own, which this or another process reaches with DialGuest:
// Await, Resolve and Enforce before Start, and Drain between Wait and Close.
//
// Whatever a sandbox sends is treated as hostile, and its text is
// escaped before it appears in an error.
package vmm

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// Boundary is what separates a workload from the host.
type Boundary string

// The boundaries.
const (
	// VM is a QEMU microVM with a kernel of its own.
	VM Boundary = "vm"
	// Process shares the host's kernel and file system, without capabilities.
	Process Boundary = "process"
)

// Accelerator is how a VM's processors are run.
type Accelerator string

// The accelerators.
const (
	KVM       Accelerator = "kvm"
	Emulation Accelerator = "tcg"
)

// Spec describes a sandbox. Its files stay the caller's to close: Tap and NetNS
// once Launch returns, and the standard streams too.
type Spec struct {
	Boundary Boundary
	// Guest is the path of palisade-guest.
	Guest string

	// Kernel is a VM's kernel image. The default is the cached one, or else the host's.
	Kernel string
	// KernelArguments are more words for its command line.
	KernelArguments []string
	// Rootfs is a directory or disk image for a VM's root, which the VM never
	// changes. The default is made from the host's BusyBox.
	Rootfs string
	// MemoryMiB and CPUs size a VM. The defaults are 1024 and 1.
	MemoryMiB, CPUs int
	// Accelerator defaults to KVM if ProbeKVM passes, and otherwise to Emulation.
	Accelerator Accelerator
	// Devices are the PCI addresses of VFIO-bound devices to give a VM, whose memory is then locked.
	Devices []string
	// SensorSocket is where a VM listens for DialGuest. A VM needs one. Launch
	// makes the socket, for its own user alone, and Close removes it.
	SensorSocket string

	// Workspace is a directory to show at /workspace, where the workload then starts.
	Workspace         string
	WorkspaceReadOnly bool
	// Hostname defaults to "sandbox".
	Hostname string

	// Link, if set, is configured from inside the sandbox.
	Link *Link
	// NetNS is the network namespace for a Process. The default is an empty one.
	NetNS *os.File
	// Resolvers, if any, replace the sandbox's /etc/resolv.conf.
	Resolvers []netip.Addr

	// Cgroup is a cgroup v2 directory for QEMU and virtiofsd, or for the init of a Process.
	Cgroup string
	// WorkloadCgroup is a cgroup v2 directory that a Process's workload is born in.
	WorkloadCgroup string

	// The workload's standard streams. A nil one is /dev/null.
	Stdin, Stdout, Stderr *os.File

	// BootTimeout bounds each step before Start. The default is three minutes.
	BootTimeout time.Duration
}

// Link is a sandbox's network interface.
type Link struct {
	// Tap is the open tap device behind a VM's interface.
	Tap *os.File
	// MAC is the interface's address, by which init finds it.
	MAC net.HardwareAddr
	// MTU is left alone if 0.
	MTU       int
	Addresses []netip.Prefix
	// Gateways each get a default route.
	Gateways []netip.Addr
}

const (
	minMemoryMiB       = 256
	maxCPUs            = 255
	maxKernelArguments = 1024
)

// complete checks s and fills in its defaults.
func (s *Spec) complete() error {
	switch s.Boundary {
	case VM:
		s.MemoryMiB, s.CPUs = cmp.Or(s.MemoryMiB, 1024), cmp.Or(s.CPUs, 1)
		arguments := strings.Join(s.KernelArguments, " ")
		switch {
		// Past the kernel's limit, or after "--" or a quote, init's own arguments would be lost.
		case len(arguments) > maxKernelArguments || strings.Contains(arguments, `"`) || slices.Contains(strings.Fields(arguments), "--"):
			return fmt.Errorf(`kernel arguments may take %d bytes, with no quotes and no "--"`, maxKernelArguments)
		case s.MemoryMiB < minMemoryMiB:
			return fmt.Errorf("a VM needs at least %d MiB of memory, not %d", minMemoryMiB, s.MemoryMiB)
		case s.CPUs < 1 || s.CPUs > maxCPUs:
			return fmt.Errorf("a VM has 1 to %d CPUs, not %d", maxCPUs, s.CPUs)
		case s.Accelerator != "" && s.Accelerator != KVM && s.Accelerator != Emulation:
			return fmt.Errorf("unknown accelerator %q; use %s or %s", s.Accelerator, KVM, Emulation)
		case s.SensorSocket == "":
			return errors.New("a VM needs a path for its sensor's socket")
		case s.Link != nil && s.Link.Tap == nil:
			return errors.New("a VM's link needs a tap")
		}
		if err := checkPassable(s.Devices); err != nil {
			return err
		}
	case Process:
		if s.Kernel != "" || len(s.KernelArguments) != 0 || s.Rootfs != "" || s.MemoryMiB != 0 || s.CPUs != 0 || len(s.Devices) != 0 {
			return errors.New("a kernel, root file system, memory size, CPU count or device to pass through needs the vm boundary")
		}
	default:
		return fmt.Errorf("unknown boundary %q; use %s or %s", s.Boundary, VM, Process)
	}
	if s.Link != nil && len(s.Link.MAC) != 6 {
		return fmt.Errorf("a link needs an Ethernet address, not %q", s.Link.MAC)
	}
	s.Hostname, s.BootTimeout = cmp.Or(s.Hostname, "sandbox"), cmp.Or(s.BootTimeout, 3*time.Minute)
	if s.Workspace == "" {
		return nil
	}
	info, err := os.Stat(s.Workspace)
	if err != nil {
		return fmt.Errorf("workspace: %w", err)
	}
	if !info.IsDir() {
		return fmt.Errorf("workspace %s is not a directory", s.Workspace)
	}
	s.Workspace, err = filepath.Abs(s.Workspace)
	return err
}

// setup returns the part of the Setup message that both boundaries share.
func (s *Spec) setup() *api.HostMessage_Setup {
	setup := &api.HostMessage_Setup{Hostname: s.Hostname, Resolvers: texts(s.Resolvers)}
	if s.Workspace != "" {
		setup.Workspace = &api.HostMessage_Workspace{ReadOnly: s.WorkspaceReadOnly}
	}
	if link := s.Link; link != nil {
		setup.Link = &api.HostMessage_Link{Mac: link.MAC, Mtu: uint32(link.MTU), Addresses: texts(link.Addresses), Gateways: texts(link.Gateways)}
	}
	return setup
}

func texts[T fmt.Stringer](values []T) []string {
	result := make([]string, len(values))
	for i, value := range values {
		result[i] = value.String()
	}
	return result
}
