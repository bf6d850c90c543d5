package workload

import (
	"os"
	"path"
	"slices"
	"strings"
)

// How the names of programs that run a kernel begin.
var (
	vmmPrograms    = []string{"qemu-system-", "qemu-kvm", "firecracker", "cloud-hypervisor", "crosvm", "stratovirt"}
	gvisorPrograms = []string{"runsc", "gvisor_sentry"}
)

// Boundary returns the boundary class of the leader.
func (w *Workload) Boundary() string { return BoundaryOf(w.Leader()) }

// BoundaryOf returns the boundary class of what a process runs. What can't be
// measured is "process", the weakest. A VMM and gVisor are known by the names of
// their programs, so measure before the workload can choose what the process runs.
func BoundaryOf(pid int) string {
	program := path.Base(readLink(pid, "exe"))
	named := func(prefix string) bool { return strings.HasPrefix(program, prefix) }
	switch {
	case slices.ContainsFunc(vmmPrograms, named):
		return vmClass(openFiles(pid))
	case slices.ContainsFunc(gvisorPrograms, named):
		return "userspace-kernel"
	case hasOwn(pid, "ns/mnt") && hasOwn(pid, "ns/pid") && hasOwn(pid, "root"):
		return "container"
	}
	return "process"
}

func vmClass(files []string) string {
	passedThrough := func(file string) bool {
		return strings.HasPrefix(file, "/dev/vfio/") || file == "anon_inode:[vfio-device]"
	}
	switch {
	case slices.ContainsFunc(files, passedThrough):
		// Nothing here checks that the device is isolated.
		return "microvm-unsafe-dma"
	case slices.Contains(files, "anon_inode:kvm-vm"):
		return "microvm"
	}
	return "emulated-vm"
}

func openFiles(pid int) (files []string) {
	entries, _ := os.ReadDir(procPath(pid, "fd")) // none if it has ended
	for _, entry := range entries {
		files = append(files, readLink(pid, "fd/"+entry.Name()))
	}
	return files
}

// hasOwn reports whether an entry of /proc/PID leads elsewhere than both this process's and init's.
func hasOwn(pid int, entry string) bool {
	its, err := os.Stat(procPath(pid, entry))
	if err != nil {
		return false
	}
	return !slices.ContainsFunc([]int{os.Getpid(), 1}, func(other int) bool {
		hosts, err := os.Stat(procPath(other, entry))
		return err == nil && os.SameFile(its, hosts)
	})
}
