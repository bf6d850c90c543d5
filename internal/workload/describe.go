package workload

import (
	"bytes"
	"io"
	"os"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// Limits of a description.
const (
	maxDescribed = 4096
	maxArgvBytes = 16 << 10 // of one process
	maxTextBytes = 2 << 20  // of all; later processes come without arguments
	describeWait = 10 * time.Second
)

// tick is the unit of times in /proc.
const tick = 10 * time.Millisecond

// Describe returns the eldest 4,096 processes, parents first, with the PIDs that
// they have in the leader's PID namespace. StartTicks is in nanoseconds since
// boot, rounded down to 10 ms, which is all that /proc shows. ExecId is 0.
func (w *Workload) Describe() []*api.Process {
	r, _ := w.outside() // what can be listed is worth describing
	_ = w.onGroup(r.addGroup)
	ordered := parentsFirst(r.live)
	if len(ordered) == 0 {
		return nil
	}
	leader, ok := w.leader()
	if !ok {
		leader = ordered[0]
	}
	status, err := readStatus(leader.pid, "NSpid")
	if err != nil {
		return nil
	}
	ordered = ordered[:min(len(ordered), maxDescribed)]

	// Arguments are read from a process's own memory, which it can keep a reader waiting for.
	results := make(chan *api.Process, len(ordered))
	go func() {
		defer close(results)
		room := maxTextBytes
		for _, p := range ordered {
			if described := describe(p, len(status[0])-1, &room); described != nil {
				results <- described
			}
		}
	}()
	var all []*api.Process
	for timeout := time.After(describeWait); ; {
		select {
		case described, more := <-results:
			if !more {
				return all
			}
			all = append(all, described)
		case <-timeout:
			return all
		}
	}
}

// describe returns nil for a process that has ended, or has no PID at that level of namespaces.
func describe(p process, level int, room *int) *api.Process {
	status, err := readStatus(p.pid, "NSpid", "Uid", "Gid")
	if err != nil || len(status[0]) <= level {
		return nil
	}
	out := &api.Process{
		Pid: status[0][level], Uid: status[1][0], Gid: status[2][0],
		Name: []byte(p.name), StartTicks: p.start * uint64(tick),
	}
	if parent, err := readStatus(p.parent, "NSpid"); err == nil && len(parent[0]) > level {
		out.ParentPid = parent[0][level]
	}
	if *room > 0 {
		thread := p.thread()
		root := readLink(thread, "root")
		out.Path, out.Cwd = fromRoot(root, readLink(thread, "exe")), fromRoot(root, readLink(thread, "cwd"))
		arguments := readArguments(thread)
		if len(arguments) > 0 {
			out.Argv = bytes.Split(bytes.TrimSuffix(arguments, []byte{0}), []byte{0})
		}
		const sliceBytes = 24
		*room -= len(out.Path) + len(out.Cwd) + len(arguments) + sliceBytes*len(out.Argv)
	}
	if running, _ := p.running(); !running {
		return nil
	}
	return out
}

// readLink returns nothing for a process that has ended.
func readLink(pid int, name string) string {
	target, _ := os.Readlink(procPath(pid, name))
	return target
}

// fromRoot returns a path as a process with that root names it.
func fromRoot(root, path string) []byte {
	if path != "" && path == root {
		return []byte("/")
	}
	if rest, ok := strings.CutPrefix(path, root+"/"); ok {
		return []byte("/" + rest)
	}
	return []byte(path)
}

func readArguments(pid int) []byte {
	f, err := os.Open(procPath(pid, "cmdline"))
	if err != nil {
		return nil
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxArgvBytes)) // a part is better than none
	return text
}
