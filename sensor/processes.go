package sensor

import (
	"bytes"
	"container/list"
	"strconv"

	"github.com/palisade-sandbox/palisade/api"
)

// maxAncestors is how many of a process's ancestors an event shows.
const maxAncestors = 16

// process is one process for as long as it runs one program. An exec ends it
// and starts another with the same pid.
type process struct {
	id                       string
	execID, startTicks       uint64
	pid, parentPID, uid, gid uint32
	name                     []byte

	// program is set if the process began with an exec that was seen, or is older than the sandbox.
	program *program
	// origin is the process whose exec started the program: this one, or an
	// ancestor if this one was forked. It is nil if that exec wasn't seen.
	origin *process
	// forked is set if the process runs a program that it inherited.
	forked bool
	// older is set if the process is older than the sandbox, and unheard until its first record.
	older, unheard bool
	// parent is who started it, whichever process the kernel has given it to since.
	parent *process

	holds int           // one while it runs, and one for each held child
	place *list.Element // in the table's held or spare list; nil once forgotten
}

// program is what an exec event told.
type program struct {
	path, cwd []byte
	argv      [][]byte
	truncated bool
}

// attribute fills in an event's process and ancestors, and learns from execs
// and exits. prefix starts the identifiers that it makes.
func (t *processTable) attribute(event *api.Event, prefix string, users map[uint32]string) {
	seen, exec := event.Process, event.GetExec()
	p := t.find(seen, prefix)
	// Once an exec has succeeded, the name and IDs may be the new program's.
	if exec.GetExecId() == 0 {
		p.parentPID, p.uid, p.gid = seen.ParentPid, seen.Uid, seen.Gid
		if !bytes.Equal(p.name, seen.Name) {
			p.name = bytes.Clone(seen.Name)
		}
	}
	event.Process = t.describe(p, users)
	if program := p.running(); program != nil && program.truncated && exec == nil {
		event.Truncated = true
	}

	switch {
	case exec != nil:
		next := successor(p, seen, exec.ExecId, prefix)
		next.name = exec.Path[bytes.LastIndexByte(exec.Path, '/')+1:]
		next.origin = next
		next.program = &program{path: exec.Path, cwd: exec.Cwd, argv: exec.Argv, truncated: event.Truncated}
		if exec.ExecId == 0 {
			next.id = event.Uid // it never ran, so no other event will name it
		} else {
			next.name, next.program = bytes.Clone(next.name[:min(len(next.name), maxNameBytes)]), next.program.clone()
			t.add(next)
		}
		exec.Process = t.describe(next, users)
	case event.GetExit() != nil:
		t.end(p)
	}
	t.trim()
}

// find returns the process that the kernel described, and adds it if it is new.
func (t *processTable) find(seen *api.Process, prefix string) *process {
	if p := t.byPID[seen.Pid]; p != nil && p.unheard {
		t.hear(p, seen)
	}
	known := t.byPID[seen.Pid]
	if known != nil && known.startTicks != seen.StartTicks {
		known = nil // the number was reused, and the exit was lost
	}
	if known != nil && known.execID == seen.ExecId {
		return known
	}
	origin := t.byExec[seen.ExecId]
	if origin != nil && origin.pid == seen.Pid && origin.startTicks == seen.StartTicks {
		return origin // a record that was overtaken by the process's exit or next exec
	}

	var p *process
	if known != nil {
		p = successor(known, seen, seen.ExecId, prefix) // the exec was lost
	} else {
		p = newProcess(seen, seen.ExecId, prefix)
		p.forked, p.origin, p.parent = true, origin, t.forker(seen, origin)
		// The exec that began an older process's program was never seen.
		if parent := p.parent; origin == nil && parent != nil && (parent.unheard || parent.execID == seen.ExecId) {
			p.origin = parent.origin
		}
	}
	p.name = bytes.Clone(seen.Name)
	t.add(p)
	return p
}

// forker works out who forked a process that appears for the first time.
// Forks aren't reported, so that is its parent if the parent runs the same
// program. Otherwise the parent has moved on to another program, has adopted an
// orphan, or has never been heard from, and the nearest ancestor that is
// certain is the process that started the program.
func (t *processTable) forker(seen *api.Process, origin *process) *process {
	parent := t.byPID[seen.ParentPid]
	if parent == nil || parent.startTicks > seen.StartTicks || parent.pid == seen.Pid {
		return origin
	}
	if origin == nil || parent.execID == seen.ExecId {
		return parent
	}
	return origin
}

// successor returns what p becomes at an exec. The program that it replaces
// stays in the chain, unless p had only inherited it from its parent.
func successor(p *process, seen *api.Process, execID uint64, prefix string) *process {
	next := newProcess(seen, execID, prefix)
	next.parent = p
	if p.forked {
		next.parent = p.parent
	}
	return next
}

func newProcess(seen *api.Process, execID uint64, prefix string) *process {
	var text [96]byte
	id := strconv.AppendUint(append(append(text[:0], prefix...), '-'), uint64(seen.Pid), 10)
	id = strconv.AppendUint(append(id, '-'), seen.StartTicks, 36)
	id = strconv.AppendUint(append(id, '-'), execID, 36)
	return &process{
		id: string(id), execID: execID, startTicks: seen.StartTicks,
		pid: seen.Pid, parentPID: seen.ParentPid, uid: seen.Uid, gid: seen.Gid,
	}
}

// running returns p's program, or nil if that is unknown.
func (p *process) running() *program {
	if p.origin == nil {
		return nil
	}
	return p.origin.program
}

// describe returns p with its ancestors, and marks them all as in use.
func (t *processTable) describe(p *process, users map[uint32]string) *api.Process {
	length := 1
	for a := p.parent; a != nil && a.place != nil && length <= maxAncestors; a = a.parent {
		length++
	}
	chain := make([]api.Process, length)
	for i := range chain {
		out := &chain[i]
		out.Id, out.ExecId, out.StartTicks, out.Name = p.id, p.execID, p.startTicks, p.name
		out.Pid, out.ParentPid, out.Uid, out.Gid, out.User = p.pid, p.parentPID, p.uid, p.gid, users[p.uid]
		if program := p.running(); program != nil {
			out.Path, out.Argv, out.Cwd = program.path, program.argv, program.cwd
		}
		if i > 0 {
			chain[i-1].Parent = out
		}
		t.touch(p)
		p = p.parent
	}
	return &chain[0]
}
