package bench

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// attachEmptyPrograms puts one that does nothing on each hook that Palisade uses when no policy traces system calls.
func attachEmptyPrograms(t testing.TB) {
	t.Helper()
	spec, err := bpf.LoadTasks()
	must(t, err)
	empty := &ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{}}
	for name, p := range spec.Programs {
		if p.Type == ebpf.LSM || p.Type == ebpf.Tracing && p.AttachType != ebpf.AttachTraceIter && name != bpf.TasksProgSysEnter {
			empty.Programs[name] = &ebpf.ProgramSpec{
				Type: p.Type, AttachType: p.AttachType, AttachTo: p.AttachTo, License: p.License,
				Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
			}
		}
	}
	programs, err := ebpf.NewCollectionWithOptions(empty, ebpf.CollectionOptions{Cache: btf.NewCache()})
	must(t, err)
	defer programs.Close()
	var links []link.Link
	t.Cleanup(func() {
		for _, l := range links {
			err = errors.Join(err, l.Close())
		}
		must(t, err)
	})
	for _, program := range programs.Programs {
		var attached link.Link
		if program.Type() == ebpf.LSM {
			attached, err = link.AttachLSM(link.LSMOptions{Program: program})
		} else {
			attached, err = link.AttachTracing(link.TracingOptions{Program: program})
		}
		must(t, err)
		links = append(links, attached)
	}
}
