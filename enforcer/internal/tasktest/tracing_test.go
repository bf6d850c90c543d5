package tasktest

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

// tracers counts the system call tracers that are attached in this kernel.
func tracers(t *testing.T) (count int) {
	t.Helper()
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		attached, err := links.Link.Info()
		must(t, err)
		program, err := ebpf.NewProgramFromID(attached.Program)
		must(t, err)
		info, err := program.Info()
		must(t, err)
		must(t, program.Close())
		if info.Name == "sys_enter" {
			count++
		}
	}
	must(t, links.Err())
	return count
}

func TestTracerIsAttachedOnlyOnRequest(t *testing.T) {
	before := tracers(t)
	// Pinned, so that unloading doesn't wait for each hook.
	pins := "/sys/fs/bpf/tracing"
	must(t, os.Mkdir(pins, 0o700))
	e, err := enforcer.New(enforcer.Options{PinDir: pins, RingBytes: 1 << 16, MaxTasks: 64})
	must(t, err)
	defer func() { must(t, errors.Join(e.Unload(), os.Remove(pins))) }()
	for added, policy := range []string{"syscalls: {deny: [ptrace]}\ntrace: {files: all}\n", "trace: {syscalls: [umask]}\n"} {
		sandbox, err := e.NewSandbox()
		must(t, err)
		cgroup := fmt.Sprint("/sys/fs/cgroup/tracing", added)
		must(t, os.Mkdir(cgroup, 0o755))
		compiled, err := policytest.Load(t, header+policy).Compile(nil)
		must(t, err)
		must(t, sandbox.Confine(enforcer.Scope{Cgroup: cgroup}, compiled))
		if got := tracers(t) - before; got != added {
			t.Errorf("%d tracers are attached, want %d, under\n%s", got, added, policy)
		}
	}
}
