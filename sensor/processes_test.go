package sensor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// task is a process as a kernel describes it.
type task struct {
	pid, parent uint32
	exec, start uint64
}

func taskEvent(by task) *api.Event {
	e := readEvent(nil)
	e.Process = &api.Process{Pid: by.pid, ParentPid: by.parent, ExecId: by.exec, StartTicks: by.start, Name: []byte("task")}
	return e
}

func execEvent(by task, id uint64, path string, args ...string) *api.Event {
	exec := &api.Exec{ExecId: id, Path: []byte(path), Cwd: []byte("/work"), Argv: [][]byte{[]byte(path)}}
	for _, arg := range args {
		exec.Argv = append(exec.Argv, []byte(arg))
	}
	e := taskEvent(by)
	e.Body = &api.Event_Exec{Exec: exec}
	return e
}

func exitEvent(by task) *api.Event {
	e := taskEvent(by)
	e.Body = &api.Event_Exit{Exit: &api.Exit{}}
	return e
}

// lineage renders a process and its ancestors as PID:PATH.
func lineage(p *api.Process) string {
	var chain []string
	for ; p != nil; p = p.Parent {
		chain = append(chain, fmt.Sprintf("%d:%s", p.Pid, p.Path))
	}
	return strings.Join(chain, " ")
}

func TestAncestors(t *testing.T) {
	// Each case starts with npm as pid 2, which has started sh as pid 3.
	sh := task{3, 2, 2, 30}
	for name, test := range map[string]struct {
		events []*api.Event
		asker  task
		want   string
	}{
		"fork and exec":     {nil, sh, "3:/sh 2:/npm"},
		"fork without exec": {nil, task{4, 3, 2, 40}, "4:/sh 3:/sh 2:/npm"},
		"fork of a fork": {
			[]*api.Event{taskEvent(task{4, 3, 2, 40})}, task{5, 4, 2, 50}, "5:/sh 4:/sh 3:/sh 2:/npm",
		},
		"fork of a silent fork": {nil, task{5, 4, 2, 50}, "5:/sh 3:/sh 2:/npm"},
		"execs in one pid": {
			[]*api.Event{execEvent(sh, 3, "/cat")}, task{3, 2, 3, 30}, "3:/cat 3:/sh 2:/npm",
		},
		"parent execs after forking": {
			[]*api.Event{execEvent(sh, 3, "/cat")}, task{4, 3, 2, 40}, "4:/sh 3:/sh 2:/npm",
		},
		"refused exec": {[]*api.Event{execEvent(sh, 0, "/nc")}, sh, "3:/sh 2:/npm"},
		"audited exec": {
			[]*api.Event{execEvent(task{4, 3, 2, 40}, 0, "/nc"), execEvent(task{4, 3, 2, 40}, 3, "/nc")},
			task{4, 3, 3, 40}, "4:/nc 3:/sh 2:/npm",
		},
		"orphan": {
			[]*api.Event{execEvent(task{4, 3, 2, 40}, 3, "/daemon"), exitEvent(sh)}, task{4, 1, 3, 40}, "4:/daemon 3:/sh 2:/npm",
		},
		"orphan first heard from once adopted": {[]*api.Event{exitEvent(sh)}, task{4, 2, 2, 40}, "4:/sh 3:/sh 2:/npm"},
		"pid reused":                           {[]*api.Event{exitEvent(sh)}, task{3, 2, 1, 90}, "3:/npm 2:/npm"},
		"pid reused, exit lost":                {nil, task{3, 2, 1, 90}, "3:/npm 2:/npm"},
		"parent's pid reused": {
			[]*api.Event{exitEvent(sh), taskEvent(task{3, 2, 1, 90})}, task{4, 3, 77, 40}, "4:",
		},
		"exec lost":         {nil, task{3, 2, 77, 30}, "3: 3:/sh 2:/npm"},
		"record after exit": {[]*api.Event{exitEvent(sh)}, sh, "3:/sh 2:/npm"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig()
			r.Guest(execEvent(task{2, 1, 0, 20}, 1, "/npm"))
			r.Guest(execEvent(task{3, 2, 1, 30}, 2, "/sh"))
			for _, e := range append(test.events, taskEvent(test.asker)) {
				r.Guest(e)
			}
			if got := lineage(r.last().Process); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			for _, e := range r.events {
				ocsftest.Check(t, e)
			}
		})
	}
}

func TestProcessKeepsItsIdentity(t *testing.T) {
	r := newStreamRig()
	r.SetUsers(map[uint32]string{0: "root"})
	r.Guest(execEvent(task{2, 1, 0, 20}, 1, "/npm", "install"))
	r.Guest(execEvent(task{3, 2, 1, 30}, 2, "/cat", "a b"))
	r.Guest(taskEvent(task{3, 2, 2, 30}))
	r.Guest(exitEvent(task{3, 2, 2, 30}))

	npm, cat := ocsftest.Check(t, r.events[0]).Process, ocsftest.Check(t, r.events[1]).Process
	if npm.ParentProcess != nil || npm.UID == "" || npm.UID == cat.UID {
		t.Errorf("npm is %+v, and cat %+v", npm, cat)
	}
	for _, p := range []ocsftest.Process{cat, ocsftest.Check(t, r.events[2]).Actor.Process, ocsftest.Check(t, r.events[3]).Process} {
		if p.UID != cat.UID || p.File.Path != "/cat" || p.CmdLine != "/cat a b" || p.WorkingDirectory != "/work" || p.User.Name != "root" ||
			p.ParentProcess.UID != npm.UID || len(p.Ancestry) != 1 || p.Ancestry[0].CmdLine != "/npm install" {
			t.Errorf("cat is %+v", p)
		}
	}
}

func TestAncestorsHaveADepthLimit(t *testing.T) {
	r := newStreamRig()
	for id := range uint64(100) {
		r.Guest(execEvent(task{pid: 2, exec: id}, id+1, "/sh"))
	}
	if got := len(strings.Fields(lineage(r.last().GetExec().Process))); got != 1+maxAncestors {
		t.Errorf("the chain has %d processes", got)
	}
}

func TestIdleOrphanOutlastsChurn(t *testing.T) {
	r := newStreamRig()
	r.Guest(execEvent(task{2, 1, 0, 1}, 1, "/make"))
	r.Guest(execEvent(task{3, 2, 1, 2}, 2, "/sh"))
	r.Guest(execEvent(task{4, 3, 2, 3}, 3, "/daemon"))
	r.Guest(exitEvent(task{3, 2, 2, 2}))
	argument := strings.Repeat("x", 1000)
	for i := range uint64(3 * maxProcesses) {
		r.events = r.events[:0]
		r.Guest(execEvent(task{5, 2, 1, 10 + i}, 10+i, "/cc", argument))
		r.Guest(exitEvent(task{5, 2, 10 + i, 10 + i}))
	}
	r.Guest(taskEvent(task{4, 1, 3, 3}))
	if got, want := lineage(r.last().Process), "4:/daemon 3:/sh 2:/make"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func BenchmarkStreamFileEvent(b *testing.B) {
	s := NewStream(&api.Sandbox{Id: "box"}, func(*api.Event) {})
	for i := range uint64(4) {
		s.Guest(execEvent(task{uint32(i) + 2, uint32(i) + 1, i, i}, i+1, "/bin/sh"))
	}
	e := taskEvent(task{5, 4, 4, 3})
	b.ReportAllocs()
	for b.Loop() {
		s.Guest(e)
	}
}
