// Package workload finds, describes, freezes and kills the processes of a sandbox
// that is given as a cgroup, or as a process with its descendants.
package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

const recordVersion = 1

// Record leads back to a workload, and to no later one with its number or path. It never changes.
type Record struct {
	Version int    `json:"version"`
	Boot    string `json:"boot"`
	PID     int    `json:"pid,omitempty"`
	Start   uint64 `json:"start,omitempty"`
	// Cgroup is a path within the hierarchy.
	Cgroup   string `json:"cgroup,omitempty"`
	CgroupID uint64 `json:"cgroupId,omitempty"`
	// Fresh is set if nothing had ever run in the cgroup.
	Fresh bool `json:"fresh,omitempty"`
}

// Host is what the workloads of a machine share. It is safe for concurrent use.
type Host struct {
	cgroups *cgroup.Hierarchy
	boot    string
	census  censusTaker

	mu sync.Mutex
	// earlierPens has the pens that were there at the first Open, by name.
	earlierPens map[string][]cgroup.Group
}

// NewHost opens the cgroup hierarchy.
func NewHost() (*Host, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("identify this boot: %w", err)
	}
	cgroups, err := cgroup.Open()
	if err != nil {
		return nil, err
	}
	return &Host{cgroups: cgroups, boot: strings.TrimSpace(string(boot))}, nil
}

// Close ends the validity of the host's workloads.
func (h *Host) Close() error { return h.cgroups.Close() }

// Find returns the workload that is a process with its descendants, or else a
// cgroup subtree, given as a directory or a path within the hierarchy. The cgroup
// may be empty. It refuses whatever holds PID 1, a kernel thread or this process.
func (h *Host) Find(pid int, cgroupName string) (*Workload, error) {
	switch {
	case (pid == 0) == (cgroupName == ""):
		return nil, errors.New("give either a process or a cgroup")
	case pid != 0:
		return h.findProcess(pid)
	}
	return h.findCgroup(cgroupName)
}

func (h *Host) findProcess(pid int) (*Workload, error) {
	p, err := readProcess(pid)
	switch {
	case isGone(err) || p.ended:
		return nil, fmt.Errorf("no process %d is running in the agent's PID namespace", pid)
	case err != nil:
		return nil, err
	case pid == 1:
		return nil, errors.New("process 1 is the host's init, and can't be a sandbox; give the PID that the host sees")
	case p.kernel:
		return nil, fmt.Errorf("process %d is a kernel thread, and can't be a sandbox", pid)
	}
	status, err := readStatus(pid, "Tgid")
	if err != nil {
		return nil, fmt.Errorf("examine process %d: %w", pid, err)
	}
	if owner := int(status[0][0]); owner != pid {
		return nil, fmt.Errorf("%d is a thread; give its process, %d", pid, owner)
	}
	self, err := readProcess(os.Getpid())
	if err != nil {
		return nil, err
	}
	if slices.Contains(self.lineage(), p.identity) {
		return nil, fmt.Errorf("process %d is the agent or one of its ancestors, and can't be a sandbox", pid)
	}
	return h.open(Record{Version: recordVersion, Boot: h.boot, PID: pid, Start: p.start})
}

func (h *Host) findCgroup(name string) (*Workload, error) {
	path, err := h.cgroups.Resolve(name)
	if err != nil {
		return nil, err
	}
	if path == "/" {
		return nil, errors.New("the root cgroup holds the whole host, and can't be a sandbox")
	}
	for pid, who := range map[int]string{1: "the host's init", os.Getpid(): "the agent"} {
		if own, err := cgroup.PathOf(pid); err == nil && cgroup.Within(path, own) {
			return nil, fmt.Errorf("cgroup %q holds %s, and can't be a sandbox", path, who)
		}
	}
	group, err := h.cgroups.Group(path)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(string(group)+"/.", &stat); err != nil {
		return nil, fmt.Errorf("%.200q is neither a cgroup v2 directory nor a path in that hierarchy: %w", name, err)
	}
	if group.Threaded() {
		return nil, fmt.Errorf("cgroup %q is threaded; give the domain above it", path)
	}
	ran, err := group.HasRun()
	return h.open(Record{Version: recordVersion, Boot: h.boot, Cgroup: path, CgroupID: stat.Ino, Fresh: err == nil && !ran})
}

// Open returns the workload of a record, frozen if it was left so. One that has
// ended, or whose number or path is another's by now, is not Alive.
func (h *Host) Open(r Record) (*Workload, error) {
	if r.Version != recordVersion {
		return nil, fmt.Errorf("the workload's record has version %d, not %d: use the palisade that wrote it", r.Version, recordVersion)
	}
	if (r.PID > 1) == (r.Cgroup != "") || r.Cgroup == "/" {
		return nil, errors.New("the workload's record names no usable process or cgroup")
	}
	pens, err := h.pensCalled(penName(r))
	if err != nil {
		return nil, err
	}
	w, err := h.open(r)
	if err == nil && r.Boot == h.boot {
		w.pens.groups = pens
	}
	return w, err
}

func (h *Host) pensCalled(name string) (pens []cgroup.Group, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.earlierPens == nil {
		h.earlierPens, err = findPens(h.cgroups.Top())
	}
	return slices.Clone(h.earlierPens[name]), err
}

func (h *Host) open(r Record) (*Workload, error) {
	w := &Workload{host: h, record: r, pens: pens{name: penName(r)}}
	switch {
	case r.Boot != h.boot:
		return w, nil
	case r.PID != 0:
		w.family = newFamily(identity{r.PID, r.Start})
	default:
		if err := w.holdCgroup(); err != nil {
			return nil, err
		}
	}
	if leader, ok := w.leader(); ok {
		w.lineage = leader.lineage()
		w.home, _ = leader.cgroup() // unknown if it has just ended
	}
	return w, nil
}

// holdCgroup opens the record's cgroup, if it is still there.
func (w *Workload) holdCgroup() error {
	group, err := w.host.cgroups.Group(w.record.Cgroup)
	if err != nil {
		return err
	}
	w.dir = string(group)
	held, err := os.Open(w.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("open the workload's cgroup: %w", err)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(held.Fd()), &stat); err != nil || stat.Ino != w.record.CgroupID {
		return errors.Join(err, held.Close())
	}
	w.held = held
	return nil
}
