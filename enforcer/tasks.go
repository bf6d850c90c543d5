package enforcer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// taskPrograms are the LSM and tracing programs, with their maps.
type taskPrograms struct {
	spec       *ebpf.CollectionSpec
	collection *ebpf.Collection
	// tracing is set while the system call tracer is attached.
	tracing bool
}

// newerHooks are missing from some supported kernels, where other hooks see the same operations.
var newerHooks = []string{
	bpf.TasksProgFileTruncate, bpf.TasksProgInodeSetAcl, bpf.TasksProgInodeRemoveAcl, bpf.TasksProgFileIoctlCompat,
}

// doubledPrograms are loaded twice, since the kernel skips one while a preempted task is inside it.
var doubledPrograms = []string{bpf.TasksProgMntWantWrite, bpf.TasksProgMntWantWriteFile}

// loadTasks loads and attaches the task programs, once. The caller holds e.mu.
func (e *Enforcer) loadTasks() (*taskPrograms, error) {
	if e.tasks != nil {
		return e.tasks, nil
	}
	if err := e.lsm(); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadTasks()
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	if err := e.fitToKernel(spec); err != nil {
		return nil, fmt.Errorf("fit the programs to this kernel: %w", err)
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, *e.collectionOptions(spec))
	if err != nil {
		return nil, fmt.Errorf("load the LSM programs: %w", err)
	}
	tasks := &taskPrograms{spec: spec, collection: collection}
	e.keep(tasks)
	for _, name := range slices.Sorted(maps.Keys(collection.Programs)) {
		if name == bpf.TasksProgSysEnter || name == bpf.TasksProgProtect {
			continue
		}
		if err := e.attach(name, collection.Programs[name]); err != nil {
			return nil, err
		}
	}
	e.tasks = tasks
	return tasks, nil
}

// Close releases the programs and maps.
func (t *taskPrograms) Close() error {
	t.collection.Close()
	return nil
}

// fitToKernel sizes the maps, and chooses among the forms that hooks take in different kernels.
func (e *Enforcer) fitToKernel(spec *ebpf.CollectionSpec) error {
	kernel, err := e.kernel.Kernel()
	if err != nil {
		return err
	}
	for _, name := range newerHooks {
		if arity(kernel, "bpf_lsm_"+name) == 0 {
			delete(spec.Programs, name)
		}
	}
	for _, name := range doubledPrograms {
		spec.Programs[name+"_again"] = spec.Programs[name].Copy()
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	// The definition has one CPU's slots. The reserve serves whichever CPU has many tasks preempted.
	const reserve = 32
	slots := spec.Maps[bpf.TasksMapSlots]
	slots.MaxEntries = slots.MaxEntries*uint32(cpus) + reserve
	if e.options.MaxTasks != 0 {
		spec.Maps[bpf.TasksMapMembers].MaxEntries = e.options.MaxTasks
	}
	return errors.Join(
		spec.Variables[bpf.TasksVarSlotCount].Set(slots.MaxEntries),
		spec.Variables[bpf.TasksVarDirectLoads].Set(arity(kernel, "bpf_rdonly_cast") != 0),
		spec.Variables[bpf.TasksVarSetattrHasIdmap].Set(arity(kernel, "bpf_lsm_inode_setattr") == 3),
	)
}

// arity returns how many parameters a kernel function has, or 0 if there is no such function.
func arity(kernel *btf.Spec, name string) int {
	var function *btf.Func
	if kernel.TypeByName(name, &function) != nil {
		return 0
	}
	prototype, ok := function.Type.(*btf.FuncProto)
	if !ok {
		return 0
	}
	return len(prototype.Params)
}

// attach attaches and pins one program. The caller holds e.mu.
func (e *Enforcer) attach(name string, program *ebpf.Program) error {
	var attached link.Link
	var err error
	if program.Type() == ebpf.LSM {
		attached, err = link.AttachLSM(link.LSMOptions{Program: program})
	} else {
		attached, err = link.AttachTracing(link.TracingOptions{Program: program})
	}
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("attach to %s: the hook has as many programs as the kernel allows; "+
			"wait for a process sandbox to end, or use a VM: %w", name, err)
	} else if err != nil {
		return fmt.Errorf("attach to %s: %w", name, err)
	}
	e.keep(attached)
	// Closing a link's last descriptor waits for the kernel to detach it, which takes
	// seconds for all the hooks together. Removing its last pin doesn't wait.
	e.onUnload(attached.Close)
	return e.pin(attached, "hook_"+name)
}
