package sensor

import (
	"bytes"

	"github.com/palisade-sandbox/palisade/api"
)

// know enters a process that is older than the sandbox. How the kernel's
// programs number its exec, and its exact start, are unknown until it is heard from.
func (t *processTable) know(older *api.Process, prefix string) {
	if t.byPID[older.Pid] != nil {
		return
	}
	var cut api.Event
	p := newProcess(older, 0, prefix)
	p.startTicks, p.older, p.unheard = 0, true, true
	p.name = bytes.Clone(bounded(&cut, older.Name, maxNameBytes))
	p.origin, p.parent = p, t.byPID[older.ParentPid]
	p.program = (&program{
		path: bounded(&cut, older.Path, maxPathBytes), cwd: bounded(&cut, older.Cwd, maxPathBytes), argv: boundedArgv(&cut, older.Argv),
	}).clone()
	p.program.truncated = cut.Truncated
	t.add(p)
	t.trim()
}

// hear completes an older process from its first record. It keeps its
// identifier, which its descendants' events may have shown.
func (t *processTable) hear(p *process, seen *api.Process) {
	if origin := t.byExec[seen.ExecId]; origin != nil && !origin.older {
		t.end(p) // its program began in the sandbox, so the number was reused
		return
	}
	p.unheard, p.execID, p.startTicks = false, seen.ExecId, seen.StartTicks
	if p.execID != 0 && t.byExec[p.execID] == nil {
		t.byExec[p.execID] = p
	}
}
