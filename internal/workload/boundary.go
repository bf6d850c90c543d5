package workload

import (
	"os"
	"path"
	"slices"
	"strings"
)

// gvisorPrograms are how the names of gVisor's programs begin.
var gvisorPrograms = []string{"runsc", "gvisor_sentry"}

// Boundary returns the boundary class of a leader that is not a VMM. What can't be
// measured is "process", the weakest. gVisor is known by the names of its programs,
// so measure before the workload can choose what the leader runs.
func (w *Workload) Boundary() string {
	pid := w.Leader()
	program := path.Base(readLink(pid, "exe"))
	switch {
	case slices.ContainsFunc(gvisorPrograms, func(prefix string) bool { return strings.HasPrefix(program, prefix) }):
		return "userspace-kernel"
	case hasOwn(pid, "ns/mnt") && hasOwn(pid, "ns/pid") && hasOwn(pid, "root"):
		return "container"
	}
	return "process"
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
