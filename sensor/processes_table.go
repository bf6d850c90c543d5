package sensor

import "container/list"

// Limits of one kernel's process table, for one sandbox.
const (
	maxProcesses    = 8192
	maxProgramBytes = 4 << 20
	maxSpare        = 1024
	sliceBytes      = 24
)

// processTable remembers processes, within limits. The zero value is empty.
//
// A process is held while it or a descendant runs. After that it is spare:
// forks aren't reported, so it may have left a child that has yet to be heard
// from. Spare processes are forgotten first, then the held ones that have gone
// longest without appearing in an event.
type processTable struct {
	byPID       map[uint32]*process // those that run
	byExec      map[uint64]*process // those whose exec was seen
	held, spare list.List           // of *process, least recently used first
	bytes       int                 // in their programs
}

func (t *processTable) init() {
	if t.byPID == nil {
		t.byPID, t.byExec = map[uint32]*process{}, map[uint64]*process{}
	}
}

// add enters a running process, and ends any other that had its pid.
func (t *processTable) add(p *process) {
	t.init()
	p.holds, p.place = 1, t.held.PushBack(p)
	t.hold(p.parent)
	if previous := t.byPID[p.pid]; previous != nil {
		t.end(previous)
	}
	t.byPID[p.pid] = p
	if p.program != nil {
		t.bytes += p.program.size()
	}
	if p.program != nil && !p.unheard {
		t.byExec[p.execID] = p
	}
}

// end notes that p no longer runs.
func (t *processTable) end(p *process) {
	if t.byPID[p.pid] == p {
		delete(t.byPID, p.pid)
		t.release(p)
	}
}

func (t *processTable) hold(p *process) {
	for ; p != nil && p.place != nil; p = p.parent {
		if p.holds++; p.holds > 1 {
			return
		}
		t.spare.Remove(p.place)
		p.place = t.held.PushBack(p)
	}
}

func (t *processTable) release(p *process) {
	for p != nil && p.place != nil {
		if p.holds--; p.holds > 0 {
			return
		}
		parent := p.parent
		t.held.Remove(p.place)
		p.place = t.spare.PushBack(p)
		p = parent
	}
}

func (t *processTable) touch(p *process) {
	if p.holds > 0 {
		t.held.MoveToBack(p.place)
	}
}

// trim brings the table back within its limits.
func (t *processTable) trim() {
	for t.spare.Len() > maxSpare || t.held.Len()+t.spare.Len() > maxProcesses || t.bytes > maxProgramBytes {
		from := &t.spare
		if from.Len() == 0 {
			from = &t.held
		}
		if p, ok := from.Remove(from.Front()).(*process); ok {
			t.forget(p)
		}
	}
}

// forget empties a process that has left its list. Others may still point to
// it, but reach nothing through it.
func (t *processTable) forget(p *process) {
	if t.byPID[p.pid] == p {
		delete(t.byPID, p.pid)
	}
	if t.byExec[p.execID] == p {
		delete(t.byExec, p.execID)
	}
	if p.program != nil {
		t.bytes -= p.program.size()
	}
	if p.holds > 0 {
		t.release(p.parent)
	}
	*p = process{}
}

func (p *program) size() int {
	size := len(p.path) + len(p.cwd)
	for _, arg := range p.argv {
		size += sliceBytes + len(arg)
	}
	return size
}

// clone copies p into memory of its own, so that size is what it keeps alive.
func (p *program) clone() *program {
	text := make([]byte, 0, p.size()-sliceBytes*len(p.argv))
	keep := func(value []byte) []byte {
		text = append(text, value...)
		return text[len(text)-len(value) : len(text) : len(text)]
	}
	out := &program{path: keep(p.path), cwd: keep(p.cwd), argv: make([][]byte, len(p.argv)), truncated: p.truncated}
	for i, arg := range p.argv {
		out.argv[i] = keep(arg)
	}
	return out
}
