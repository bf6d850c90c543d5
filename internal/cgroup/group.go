package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience is how long killed processes get to leave the kernel.
const killPatience = 30 * time.Second

// Group is a cgroup's directory. One that doesn't exist counts as empty.
type Group string

// State describes a group together with the groups under it.
type State struct {
	Exists, Populated bool
	// Frozen is set once every process has stopped.
	Frozen bool
}

// Child returns the group called name inside g.
func (g Group) Child(name string) Group { return Group(g.file(name)) }

// Create makes the group, which must be new.
func (g Group) Create() error {
	if err := os.Mkdir(string(g), 0o755); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	return nil
}

// State reads the group's state.
func (g Group) State() (State, error) {
	events, err := os.ReadFile(g.file("cgroup.events"))
	if err != nil {
		return State{}, unlessGone("read cgroup", err)
	}
	return State{
		Exists:    true,
		Populated: bytes.Contains(events, []byte("populated 1")),
		Frozen:    bytes.Contains(events, []byte("frozen 1")),
	}, nil
}

// Threaded reports whether the group holds threads, and not whole processes.
func (g Group) Threaded() bool {
	kind, _ := os.ReadFile(g.file("cgroup.type"))
	return string(kind) == "threaded\n"
}

// Tree yields the group and those under it, parents first.
func (g Group) Tree() iter.Seq2[Group, error] {
	return func(yield func(Group, error) bool) {
		for queue := []Group{g}; len(queue) > 0; queue = queue[1:] {
			entries, err := os.ReadDir(string(queue[0]))
			if !yield(queue[0], unlessGone("list cgroup", err)) {
				return
			}
			for _, entry := range entries {
				if entry.IsDir() {
					queue = append(queue, queue[0].Child(entry.Name()))
				}
			}
		}
	}
}

// Processes lists the processes whose first thread is, or ended, in or under a
// group that isn't threaded. It leaves out those that this PID namespace doesn't
// show. After an error the list is partial.
func (g Group) Processes() ([]int, error) { return g.list("cgroup.procs") }

// Threads is like Processes for the threads that run, in any kind of group.
func (g Group) Threads() ([]int, error) { return g.list("cgroup.threads") }

func (g Group) list(name string) (pids []int, failure error) {
	for group, err := range g.Tree() {
		text, unread := os.ReadFile(group.file(name))
		// The processes of a threaded group are listed by the domain above it.
		if err == nil && !errors.Is(unread, unix.EOPNOTSUPP) {
			err = unlessGone("list cgroup", unread)
		}
		if err != nil {
			failure = err
		}
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.Atoi(field); pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	return pids, failure
}

// Add moves a process, with all its threads, into the group. One that has ended is no error.
func (g Group) Add(pid int) error {
	err := g.write("cgroup.procs", strconv.Itoa(pid))
	// Beside or under a threaded group, only a threaded one can be used.
	if errors.Is(err, unix.EOPNOTSUPP) && g.write("cgroup.type", "threaded") == nil {
		err = g.write("cgroup.procs", strconv.Itoa(pid))
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("move process %d: %w", pid, err)
	}
	return nil
}

// SetFrozen starts freezing the group, or thaws it. State tells when it is frozen.
func (g Group) SetFrozen(frozen bool) error {
	if frozen {
		return unlessGone("freeze cgroup", g.write("cgroup.freeze", "1"))
	}
	return unlessGone("thaw cgroup", g.write("cgroup.freeze", "0"))
}

// StartKill sends SIGKILL to every process in and under the group. Before Linux
// 6.14 a process that is being forked can escape it, so repeat it until the group is empty.
func (g Group) StartKill() error { return unlessGone("empty cgroup", g.write("cgroup.kill", "1")) }

// Kill ends every process in and under the group, and returns once they are gone.
func (g Group) Kill() error {
	deadline := time.Now().Add(killPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		state, err := g.State()
		switch {
		case err != nil || !state.Populated:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("cgroup %s still has processes %s after they were killed", g, killPatience)
		}
		if err := g.StartKill(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// Remove deletes an empty group and the groups under it.
func (g Group) Remove() error {
	entries, err := os.ReadDir(string(g))
	if err != nil {
		return unlessGone("remove cgroup", err)
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := g.Child(entry.Name()).Remove(); err != nil {
			return err
		}
	}
	return unlessGone("remove cgroup", os.Remove(string(g)))
}

func (g Group) file(name string) string { return filepath.Join(string(g), name) }

func (g Group) write(name, value string) error {
	f, err := os.OpenFile(g.file(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// unlessGone drops the errors that come from a group's removal.
func unlessGone(action string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}
