package tasktest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/enforcer"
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
	plain, traced := compile(t, "syscalls: {deny: [ptrace]}\ntrace: {files: all}\n"), compile(t, "trace: {syscalls: [umask]}\n")
	expect := func(want int) {
		t.Helper()
		eventually(t, fmt.Sprint(want, " tracers are attached"), func() bool { return tracers(t) == want })
	}
	_, one := newSandbox(t)
	_, other := newSandbox(t)
	must(t, one.Confine(enforcer.Scope{Cgroup: newCgroup(t)}, plain))
	expect(0)
	must(t, errors.Join(one.SetTable(traced), other.Confine(enforcer.Scope{Cgroup: newCgroup(t)}, traced), one.SetTable(plain)))
	expect(1)
	must(t, other.Remove())
	expect(0)
}
