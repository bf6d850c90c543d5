package enforcer

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// maxCgroupDepth is how many levels the programs search for the sandbox of a task that starts a program.
const maxCgroupDepth = 32

// Scope says which tasks a sandbox has. It names a cgroup or a process. PIDs are as this process sees them.
type Scope struct {
	// Cgroup is a cgroup v2 directory. A task that enters that subtree later joins at its
	// next exec, which is already judged.
	Cgroup string
	// PID is a process, which comes with those of its descendants that still lead back to it.
	PID int
	// RootPID is the process whose root directory paths are judged from, and whose PID namespace
	// records use. If it is 0, that is PID, or else the first task to join.
	RootPID int
	// SpareSelf keeps this process out, as a guest's init needs. Without it, a scope that has this process is an error.
	SpareSelf bool
	// VMM confines the tasks as a VMM, whose table comes from policies.ForVMM. They can run no program, make no
	// connection and change no link but a new tap. They may open the disks, and reach the sockets, that the table grants.
	VMM bool
}

func scopeKey(kind bpf.TasksScopeKind, id uint64) uint64 { return uint64(kind)<<62 | id }

func isCgroupKey(key uint64) bool {
	return bpf.TasksScopeKind(key>>62) == bpf.TasksScopeKindSCOPE_CGROUP
}

// key is how the programs know the scope.
func (scope Scope) key() (uint64, error) {
	switch {
	case min(scope.PID, scope.RootPID) < 0 || max(scope.PID, scope.RootPID) > math.MaxInt32:
		return 0, errors.New("the scope has a PID that no process can have")
	case (scope.Cgroup == "") == (scope.PID == 0):
		return 0, errors.New("a scope needs either a cgroup or a process")
	case scope.PID != 0:
		return scopeKey(bpf.TasksScopeKindSCOPE_PROCESS, uint64(scope.PID)), nil
	}
	return cgroupID(scope.Cgroup)
}

// isEmpty reports whether the scope is known to have no task.
func (scope Scope) isEmpty() bool {
	if scope.Cgroup == "" {
		return false
	}
	events, _ := os.ReadFile(scope.Cgroup + "/cgroup.events") // the root has none
	return strings.Contains(string(events), "populated 0")
}

func cgroupID(dir string) (uint64, error) {
	var fs unix.Statfs_t
	var stat unix.Stat_t
	err := unix.Statfs(dir, &fs)
	if err == nil {
		err = unix.Stat(dir, &stat)
	}
	if err != nil {
		return 0, fmt.Errorf("find cgroup %s: %w", dir, err)
	}
	if fs.Type != unix.CGROUP2_SUPER_MAGIC || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, fmt.Errorf("%s is not a cgroup v2 directory", dir)
	}
	return stat.Ino, nil
}

// relatives returns the IDs of a cgroup, those above it and those below.
func relatives(dir string) (ids []uint64, err error) {
	for above := dir; ; above += "/.." {
		id, err := cgroupID(above)
		if err != nil || len(ids) > 0 && id == ids[len(ids)-1] {
			break
		}
		if ids = append(ids, id); len(ids) > maxCgroupDepth {
			return nil, fmt.Errorf("cgroup %s lies too deep; the limit is %d levels", dir, maxCgroupDepth)
		}
	}
	err = filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, _ error) error {
		// A cgroup may be removed at any time, and is then nobody's.
		if entry != nil && entry.IsDir() {
			if id, err := cgroupID(path); err == nil {
				ids = append(ids, id)
			}
		}
		return nil
	})
	return ids, err
}

// claim gives a scope to a sandbox. Two nested cgroups can't both be claimed, as one policy would go unused.
func (t *taskPrograms) claim(scope Scope, key uint64, sandbox uint32) (err error) {
	t.scopesMu.Lock()
	defer t.scopesMu.Unlock()
	keys, what := []uint64{key}, fmt.Sprint("process ", key&math.MaxUint32)
	if isCgroupKey(key) {
		what = "cgroup " + scope.Cgroup + ", or one above or below it,"
		if keys, err = relatives(scope.Cgroup); err != nil {
			return err
		}
	}
	for _, other := range keys {
		var owner uint32
		if err := t.maps[bpf.TasksMapScopes].Lookup(other, &owner); err == nil && owner != sandbox {
			return fmt.Errorf("%s belongs to another sandbox", what)
		}
	}
	if err := t.maps[bpf.TasksMapScopes].Update(key, sandbox, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
		return fmt.Errorf("register the scope: %w", err)
	}
	return nil
}

// disclaim undoes claim, if the scope is the sandbox's.
func (t *taskPrograms) disclaim(key uint64, sandbox uint32) error {
	var owner uint32
	if err := t.maps[bpf.TasksMapScopes].Lookup(key, &owner); err != nil || owner != sandbox {
		return ignoreMissing(err)
	}
	return t.maps[bpf.TasksMapScopes].Delete(key)
}

// forgetProcesses removes the PIDs that an interrupted Confine left, which may be other processes' by now.
func (t *taskPrograms) forgetProcesses() error {
	var key uint64
	var owner uint32
	stale := map[uint64]uint32{}
	entries := t.maps[bpf.TasksMapScopes].Iterate()
	for entries.Next(&key, &owner) {
		if !isCgroupKey(key) {
			stale[key] = owner
		}
	}
	errs := []error{entries.Err()}
	for key, owner := range stale {
		errs = append(errs, t.disclaim(key, owner))
	}
	return errors.Join(errs...)
}

func ignoreMissing(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}
