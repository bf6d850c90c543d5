package sensor

import (
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

// olderProcesses are described as /proc would: with no exec IDs, and rough start times.
func olderProcesses() []*api.Process {
	return []*api.Process{
		{Pid: 1, Path: []byte("/init"), StartTicks: 10},
		{Pid: 2, ParentPid: 1, Path: []byte("/node"), Argv: [][]byte{[]byte("node"), []byte("app.js")}, StartTicks: 20},
	}
}

func TestOlderProcesses(t *testing.T) {
	node, child := task{2, 1, 5, 23}, task{3, 2, 5, 30}
	for name, test := range map[string]struct {
		events []*api.Event
		asker  task
		want   string
	}{
		"first record":            {nil, node, "2:/node 1:/init"},
		"second record":           {[]*api.Event{taskEvent(node)}, node, "2:/node 1:/init"},
		"no exec ID":              {[]*api.Event{taskEvent(task{2, 1, 0, 23})}, task{3, 2, 0, 30}, "3:/node 2:/node 1:/init"},
		"child of a silent one":   {nil, child, "3:/node 2:/node 1:/init"},
		"grandchild":              {[]*api.Event{taskEvent(child)}, task{4, 3, 5, 40}, "4:/node 3:/node 2:/node 1:/init"},
		"child execs":             {[]*api.Event{execEvent(child, 6, "/cat")}, task{3, 2, 6, 30}, "3:/cat 2:/node 1:/init"},
		"it execs":                {[]*api.Event{execEvent(node, 6, "/cat")}, task{2, 1, 6, 23}, "2:/cat 2:/node 1:/init"},
		"orphan":                  {[]*api.Event{exitEvent(node)}, task{3, 1, 5, 30}, "3:/node 2:/node 1:/init"},
		"pid reused":              {[]*api.Event{exitEvent(node)}, task{2, 1, 4, 90}, "2:/init 1:/init"},
		"pid reused, exit unseen": {[]*api.Event{execEvent(task{3, 1, 4, 30}, 6, "/sh")}, task{2, 3, 6, 90}, "2:/sh 3:/sh 1:/init"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig()
			r.Know(olderProcesses())
			for _, e := range append(test.events, taskEvent(test.asker)) {
				r.Host(e)
			}
			if got := lineage(r.last().Process); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			checkTable(t, &r.host.processes)
		})
	}
}

func TestOlderProcessKeepsItsIdentity(t *testing.T) {
	r := newStreamRig()
	r.Know(olderProcesses())
	r.Host(taskEvent(task{3, 2, 5, 30}))
	asParent := r.last().Process.Parent
	r.Know([]*api.Process{{Pid: 2, Path: []byte("/other")}})
	r.Host(taskEvent(task{2, 1, 5, 23}))
	if p := r.last().Process; p.Id != asParent.Id || p.Id == p.Parent.Id || string(p.Argv[1]) != "app.js" {
		t.Errorf("%v was %v", p, asParent)
	}
}
