package qemu

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

// MaxDevices is how many root ports fit on the root bus, beside the host bridge.
const MaxDevices = 31

// lockedMargin covers what QEMU maps for DMA besides the guest's memory, such as firmware.
const lockedMargin = 256 << 20

// passthrough gives each device a root port, where a GPU's driver expects to find it. The guest's
// kernel places the BARs; QEMU leaves it the top quarter of the address space for large ones.
func (c *commandLine) passthrough(addresses []string) {
	if len(addresses) > 0 {
		c.add("-machine", machineWithPCIe)
	}
	for i, address := range addresses {
		c.add("-device", fmt.Sprintf("pcie-root-port,id=port%d,chassis=%d,hotplug=off", i, i+1),
			// Unlike host=, this takes the long domains that some hosts have.
			"-device", fmt.Sprintf("vfio-pci,bus=port%d,sysfsdev=/sys/bus/pci/devices/%s", i, address))
	}
}

// limitMu is held while this process's own limit is raised.
var limitMu sync.Mutex

// startLocking starts a process that may lock a guest's memory, as VFIO does, without
// CAP_IPC_LOCK. The limit is inherited, since setting it afterwards would race with its use.
func startLocking(spec child.Spec, memoryMiB int) (*child.Process, error) {
	limitMu.Lock()
	defer limitMu.Unlock()
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own); err != nil {
		return nil, fmt.Errorf("read the limit on locked memory: %w", err)
	}
	need := uint64(memoryMiB)<<20 + lockedMargin
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: max(own.Cur, need), Max: max(own.Max, need)}); err != nil {
		return nil, fmt.Errorf("allow %d MiB of locked memory, which a VM with devices needs: %w; raise ulimit -l, or run with CAP_SYS_RESOURCE", need>>20, err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &own) }() // Lowering a limit can't fail.
	return child.Start(spec)
}
