package workload

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// kernelThreadFlag is PF_KTHREAD.
const kernelThreadFlag = 0x00200000

// identity tells a process from a later one with its number.
type identity struct {
	pid   int
	start uint64 // in hundredths of a second since boot
}

// process is what /proc/PID/stat shows.
type process struct {
	identity
	parent, session int
	name            string
	kernel          bool
	// headless is set if the first thread has exited, and ended if all have.
	headless, ended bool
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// isGone reports whether err says that a process no longer exists.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func readProcess(pid int) (process, error) {
	text, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return process{}, err
	}
	return parseStat(string(text))
}

func parseStat(text string) (process, error) {
	// The process chooses its name, which may hold spaces and parentheses.
	open, shut := strings.Index(text, " ("), strings.LastIndex(text, ") ")
	fields := strings.Fields(text[shut+1:])
	if open < 0 || shut < open+2 || len(fields) < 20 {
		return process{}, fmt.Errorf("malformed process status %.60q", text)
	}
	var failure error
	number := func(field string) int64 {
		n, err := strconv.ParseInt(field, 10, 64)
		failure = cmp.Or(failure, err)
		return n
	}
	p := process{
		identity: identity{pid: int(number(text[:open])), start: uint64(number(fields[19]))},
		parent:   int(number(fields[1])),
		session:  int(number(fields[3])),
		name:     strings.Clone(text[open+2 : shut]),
		kernel:   number(fields[6])&kernelThreadFlag != 0,
		headless: fields[0] == "Z" || fields[0] == "X",
	}
	p.ended = number(fields[17]) <= 1 && p.headless
	return p, failure
}

// readStatus returns the numbers on the given lines of /proc/PID/status.
func readStatus(pid int, keys ...string) ([][]uint32, error) {
	text, err := os.ReadFile(procPath(pid, "status"))
	if err != nil {
		return nil, err
	}
	values := make([][]uint32, len(keys))
	for i, key := range keys {
		_, rest, _ := strings.Cut(string(text), "\n"+key+":")
		line, _, _ := strings.Cut(rest, "\n")
		for field := range strings.FieldsSeq(line) {
			if n, err := strconv.ParseUint(field, 10, 32); err == nil {
				values[i] = append(values[i], uint32(n))
			}
		}
		if len(values[i]) == 0 {
			return nil, fmt.Errorf("the status of process %d has no %s", pid, key)
		}
	}
	return values, nil
}

// running reports whether this very process has yet to end.
func (id identity) running() (bool, error) {
	p, err := readProcess(id.pid)
	if isGone(err) {
		return false, nil
	}
	return err == nil && p.identity == id && !p.ended, err
}

// kill never reaches a later process with the same number.
func (id identity) kill() error {
	fd, err := unix.PidfdOpen(id.pid, 0)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
	}
	if running, unknown := id.running(); !running {
		return unknown
	}
	if err == nil {
		err = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
	}
	if err != nil && !isGone(err) {
		return fmt.Errorf("kill process %d: %w", id.pid, err)
	}
	return nil
}

// thread returns a thread that still runs. The entries in /proc of one that has exited are stale or missing.
func (p process) thread() int {
	if p.headless {
		entries, _ := os.ReadDir(procPath(p.pid, "task")) // none if it has just ended
		for _, entry := range entries {
			if tid, _ := strconv.Atoi(entry.Name()); tid != p.pid {
				return tid
			}
		}
	}
	return p.pid
}

func (p process) cgroup() (string, error) { return cgroup.PathOf(p.thread()) }

// lineage returns p and its ancestors, nearest first.
func (p process) lineage() []identity {
	line := []identity{p.identity}
	for p.parent != 0 {
		parent, err := readProcess(p.parent)
		if err != nil || parent.start > p.start || slices.Contains(line, parent.identity) {
			break
		}
		p, line = parent, append(line, parent.identity)
	}
	return line
}

// parentsFirst orders processes by age, and within one clock tick by descent.
func parentsFirst(all map[int]process) []process {
	depths := make(map[int]int, len(all))
	var depth func(process) int
	depth = func(p process) int {
		if _, known := depths[p.pid]; !known {
			depths[p.pid] = 0 // a reused number can make a loop
			if parent, ok := all[p.parent]; ok {
				depths[p.pid] = depth(parent) + 1
			}
		}
		return depths[p.pid]
	}
	ordered := make([]process, 0, len(all))
	for _, p := range all {
		depth(p)
		ordered = append(ordered, p)
	}
	slices.SortFunc(ordered, func(a, b process) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(depths[a.pid], depths[b.pid]), cmp.Compare(a.pid, b.pid))
	})
	return ordered
}
