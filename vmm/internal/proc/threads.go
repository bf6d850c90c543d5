package proc

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// kvmRun is the ioctl KVM_RUN.
const kvmRun = 0xae80

var hierarchy = sync.OnceValues(cgroup.Open)

// Halted reports whether a signal has stopped the process, or its cgroup is frozen. It then answers nothing.
func (v View) Halted() bool {
	if v.stopped {
		return true
	}
	groups, _ := os.ReadFile(v.dir + "/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, line, _ = strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		if controllers, name, _ := strings.Cut(line, ":"); frozen(controllers, name) {
			return true
		}
	}
	return false
}

func frozen(controllers, name string) bool {
	switch controllers {
	case "freezer":
		state, _ := os.ReadFile(path.Join("/sys/fs/cgroup/freezer", name, "freezer.state"))
		return string(state) == "FROZEN\n"
	case "":
		h, err := hierarchy()
		if err != nil {
			return false
		}
		group, err := h.Group(name)
		if err != nil {
			return false
		}
		state, err := group.State()
		return err == nil && state.Frozen
	}
	return false
}

// Thread is the directory of one thread.
type Thread string

// First returns the thread that the process began with.
func (v View) First() Thread { return Thread(fmt.Sprintf("/proc/%d/task/%[1]d", v.PID)) }

// Threads lists the process's threads.
func (v View) Threads() []Thread {
	ids, _ := numbers(fmt.Sprintf("/proc/%d/task", v.PID))
	threads := make([]Thread, len(ids))
	for i, id := range ids {
		threads[i] = Thread(fmt.Sprintf("/proc/%d/task/%d", v.PID, id))
	}
	return threads
}

// HasThread reports whether a thread's name starts with prefix.
func (v View) HasThread(prefix string) bool {
	return slices.ContainsFunc(v.Threads(), func(t Thread) bool {
		name, _ := os.ReadFile(string(t) + "/comm")
		return strings.HasPrefix(string(name), prefix)
	})
}

// Waiting returns the system call in which the thread sleeps, and that call's
// second argument. ok is false if it runs, or that can't be told.
func (t Thread) Waiting() (call int, second uint64, ok bool) {
	text, _ := os.ReadFile(string(t) + "/syscall")
	var first uint64
	_, err := fmt.Sscanf(string(text), "%d %v %v", &call, &first, &second)
	return call, second, err == nil
}

// Parked reports whether the process has KVM processors, and keeps them all
// out of the guest. One that the guest has only made idle stays in KVM_RUN,
// provided that the kernel emulates its interrupt controller.
func (v View) Parked() bool {
	descriptors, _ := v.Descriptors()
	if !slices.ContainsFunc(descriptors, func(d Descriptor) bool { return strings.HasPrefix(d.Target, "anon_inode:kvm-vcpu") }) {
		return false
	}
	threads := v.Threads()
	// A running processor comes out for a moment whenever it needs a device.
	for range 4 {
		for _, thread := range threads {
			call, request, ok := thread.Waiting()
			if thread != v.First() && (!ok || call == unix.SYS_IOCTL && uint32(request) == kvmRun) {
				return false
			}
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

func (v View) descriptorPath(fd int) string { return v.dir + "/fd/" + strconv.Itoa(fd) }
