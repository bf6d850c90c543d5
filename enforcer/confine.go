package enforcer

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Confine puts a compiled policy in force for the tasks of a cgroup v2 subtree.
//
// A task there joins the sandbox at its next exec, which is already judged. Its
// descendants belong from birth, whichever cgroup they move to. Paths are
// resolved from the root directory of the first task to join.
func (s *Sandbox) Confine(cgroupDir string, policy table.Table) error {
	cgroup, err := cgroupID(cgroupDir)
	if err != nil {
		return err
	}
	e := s.enforcer
	e.mu.Lock()
	defer e.mu.Unlock()
	tasks, err := e.loadTasks()
	if err != nil {
		return err
	}
	maps := tasks.collection.Maps
	if err := tasks.install(s.number, policy); err != nil {
		return fmt.Errorf("install the policy: %w", err)
	}
	if policy.Flags()&table.TraceSyscalls != 0 && !tasks.tracing {
		if err := e.attach(bpf.TasksProgSysEnter, tasks.collection.Programs[bpf.TasksProgSysEnter]); err != nil {
			return err
		}
		tasks.tracing = true
	}
	// No sandbox may take more than half of the room for tasks.
	sandbox := bpf.TasksSandbox{MaxTasks: maps[bpf.TasksMapMembers].MaxEntries() / 2}
	if err := maps[bpf.TasksMapSandboxes].Update(s.number, sandbox, ebpf.UpdateNoExist); err != nil {
		return fmt.Errorf("register sandbox %d: %w", s.number, err)
	}
	// This comes last: from here on, tasks join.
	if err := maps[bpf.TasksMapCgroups].Update(cgroup, s.number, ebpf.UpdateNoExist); errors.Is(err, ebpf.ErrKeyExist) {
		return fmt.Errorf("cgroup %s belongs to another sandbox", cgroupDir)
	} else if err != nil {
		return fmt.Errorf("register cgroup %s: %w", cgroupDir, err)
	}
	return nil
}

func cgroupID(dir string) (uint64, error) {
	var fs unix.Statfs_t
	var stat unix.Stat_t
	if err := errors.Join(unix.Statfs(dir, &fs), unix.Stat(dir, &stat)); err != nil {
		return 0, fmt.Errorf("find cgroup %s: %w", dir, err)
	}
	if fs.Type != unix.CGROUP2_SUPER_MAGIC || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, fmt.Errorf("%s is not a cgroup v2 directory", dir)
	}
	return stat.Ino, nil
}

// install copies policy into a map of its own, freezes that, and points the sandbox at it.
func (t *taskPrograms) install(sandbox uint32, policy table.Table) error {
	if len(policy) < table.HeaderCells || policy[table.CellVersion] != table.Version {
		return fmt.Errorf("it is not a compiled policy of version %d", table.Version)
	}
	spec := t.spec.Maps[bpf.TasksMapTables].InnerMap.Copy()
	spec.MaxEntries = uint32(len(policy))
	cells, err := ebpf.NewMap(spec)
	if err != nil {
		return err
	}
	defer cells.Close()
	contents := unsafe.Slice((*byte)(unsafe.Pointer(&policy[0])), len(policy)*8)
	memory, err := unix.Mmap(cells.FD(), 0, len(contents), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the table: %w", err)
	}
	copy(memory, contents)
	if err := errors.Join(unix.Munmap(memory), cells.Freeze()); err != nil {
		return err
	}
	return t.collection.Maps[bpf.TasksMapTables].Put(sandbox, cells)
}
