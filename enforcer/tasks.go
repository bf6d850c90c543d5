package enforcer

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

const taskMapDir = "tasks/maps/"

// lastingTaskMaps hold the sandboxes' state, and pass from each generation of the programs to the next.
var lastingTaskMaps = []string{
	bpf.TasksMapMembers, bpf.TasksMapSandboxes, bpf.TasksMapScopes, bpf.TasksMapTables,
	bpf.TasksMapLimits, bpf.TasksMapProtected, bpf.TasksMapBinders, bpf.TasksMapPopulation, bpf.TasksMapDevices,
}

// taskPrograms are the LSM and tracing programs that are in force, with their maps.
type taskPrograms struct {
	pins *pinSet
	maps map[string]*ebpf.Map
	// tableShape is what a map in the array of tables is like.
	tableShape *ebpf.MapSpec
	current    *generation
	tracer     tracer

	// scopesMu makes it one step to check that a cgroup is free and to claim it.
	scopesMu sync.Mutex
	seeding  sharedPass[struct{}]
	listing  sharedPass[map[uint32][]int]
}

// newerHooks are missing from some supported kernels, where other hooks see the same operations.
var newerHooks = []string{
	bpf.TasksProgFileTruncate, bpf.TasksProgInodeSetAcl, bpf.TasksProgInodeRemoveAcl, bpf.TasksProgFileIoctlCompat,
}

// doubledPrograms are loaded twice, since the kernel skips one while a preempted task is inside it.
var doubledPrograms = []string{bpf.TasksProgMntWantWrite, bpf.TasksProgMntWantWriteFile}

// adoptTasks takes over the task programs, if any were ever in force.
func (e *Enforcer) adoptTasks() error {
	names, err := e.pins.list(generationDir)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		if confined, err := e.pinnedConfined(); len(confined) == 0 {
			return err
		}
	}
	_, err = e.loadTasks()
	return err
}

// pinnedConfined returns the numbers of the sandboxes that the pins have as confined.
func (e *Enforcer) pinnedConfined() (numbers []uint32, err error) {
	if e.pins.dir == "" {
		return nil, nil
	}
	sandboxes, err := ebpf.LoadPinnedMap(e.pins.path(taskMapDir+bpf.TasksMapSandboxes), nil)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list the confined sandboxes: %w", err)
	}
	defer sandboxes.Close()
	var number uint32
	var sandbox []byte
	entries := sandboxes.Iterate()
	for entries.Next(&number, &sandbox) {
		numbers = append(numbers, number)
	}
	if err := entries.Err(); err != nil {
		return nil, fmt.Errorf("list the confined sandboxes: %w", err)
	}
	return numbers, nil
}

// loadTasks puts this build's task programs in force, once.
func (e *Enforcer) loadTasks() (*taskPrograms, error) {
	e.loadingTasks.Lock()
	defer e.loadingTasks.Unlock()
	if t := e.tasks.Load(); t != nil {
		return t, nil
	}
	spec, err := bpf.LoadTasks()
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	if e.options.MaxTasks != 0 {
		spec.Maps[bpf.TasksMapMembers].MaxEntries = e.options.MaxTasks
	}
	older, err := e.pinnedGenerations()
	if err != nil {
		return nil, err
	}
	// A kernel that can't have the programs gets none of their maps.
	if len(older) == 0 {
		if err := e.lsm(); err != nil {
			return nil, err
		}
	}
	t := &taskPrograms{pins: e.pins, maps: map[string]*ebpf.Map{}, tableShape: spec.Maps[bpf.TasksMapTables].InnerMap}
	for _, name := range lastingTaskMaps {
		if t.maps[name], err = e.lastingMap(taskMapDir+name, spec.Maps[name]); err != nil {
			return nil, err
		}
	}
	confined := slices.DeleteFunc(e.Sandboxes(), func(s *Sandbox) bool {
		_, err := t.sandbox(s.number)
		return err != nil
	})
	if err := errors.Join(t.findTraced(confined), t.forgetProcesses()); err != nil {
		return nil, err
	}
	if err := e.establish(t, spec, older); err != nil {
		return nil, err
	}
	if t.current.state.Lapsed != 0 {
		if err := t.mend(confined); err != nil || len(confined) > 0 {
			e.noteFault(Fault{What: "hooks or maps of the file and process programs were missing", Err: err})
		}
	}
	// Until the programs are published, a change to the devices would be written by nobody.
	e.devices.mu.Lock()
	defer e.devices.mu.Unlock()
	if err := e.devices.write(t); err != nil {
		return nil, err
	}
	return t, e.startProtecting(t)
}

// load has the kernel verify this build's programs, as generation g.
func (e *Enforcer) load(t *taskPrograms, spec *ebpf.CollectionSpec, g *generation) (*ebpf.Collection, error) {
	if err := e.lsm(); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := errors.Join(e.fitToKernel(spec), spec.Variables[bpf.TasksVarGeneration].Set(g.number)); err != nil {
		return nil, fmt.Errorf("fit the programs to this kernel: %w", err)
	}
	options := e.collectionOptions(spec)
	options.MapReplacements[bpf.TasksMapPhase] = g.phase
	for name, m := range t.maps {
		options.MapReplacements[name] = m
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, *options)
	if err != nil {
		return nil, fmt.Errorf("load the LSM programs: %w", err)
	}
	return collection, nil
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
