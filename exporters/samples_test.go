package exporters_test

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

var sandbox = &api.Sandbox{
	Id: "box", Instance: "i1", PolicyName: "agent", PolicyVersion: "sha256:1f",
	Labels: map[string]string{"agent": "a", "session": "s", "user": "u", "tenant": "t", "job": "7"},
}

func argv(args ...string) [][]byte {
	var out [][]byte
	for _, arg := range args {
		out = append(out, []byte(arg))
	}
	return out
}

func cat() *api.Process {
	npm := &api.Process{Id: "p2", Pid: 2, Name: []byte("npm"), Path: []byte("/usr/bin/node"), Argv: argv("npm", "install")}
	sh := &api.Process{Id: "p3", Pid: 3, Name: []byte("sh"), Path: []byte("/usr/bin/dash"), Argv: argv("sh", "-c", "./postinstall"), Parent: npm}
	return &api.Process{
		Id: "p4", Pid: 4, Uid: 1000, User: "dev", Name: []byte("cat"), Path: []byte("/usr/bin/cat"),
		Argv: argv("cat", "key"), Cwd: []byte("/workspace"), Parent: sh,
	}
}

func verdict(action api.Action, reason api.Reason) *api.Verdict {
	return &api.Verdict{Action: action, Reason: reason, Rule: "agent.yaml:7"}
}

func deny() *api.Verdict { return verdict(api.Action_ACTION_DENY, api.Reason_REASON_RULE) }

// judged gives an event what a sensor's stream would.
func judged(event *api.Event, v *api.Verdict) *api.Event {
	event = proto.CloneOf(event)
	event.Uid, event.Sequence, event.Source, event.Sandbox = "e1", 1, api.Source_SOURCE_GUEST, sandbox
	event.TimeUnixNano, event.Verdict = 1_700_000_000_123_456_789, v
	return event
}

func fileEvent(operation api.FileOperation, path string) *api.Event {
	return &api.Event{Process: cat(), Body: &api.Event_File{File: &api.File{Operation: operation, Path: []byte(path)}}}
}

func read(path string) *api.Event { return fileEvent(api.FileOperation_FILE_OPERATION_READ, path) }

func execEvent() *api.Event {
	p := cat()
	return &api.Event{Process: p.Parent, Body: &api.Event_Exec{Exec: &api.Exec{Path: p.Path, Argv: p.Argv, Cwd: p.Cwd, Process: p}}}
}

func syscallEvent(name string, args ...uint64) *api.Event {
	return &api.Event{Process: cat(), Body: &api.Event_Syscall{Syscall: &api.Syscall{Name: name, Args: args}}}
}

func connection(state api.ConnectionState) *api.Event {
	c := &api.Connection{
		State: state, Protocol: 6,
		Source:      &api.Endpoint{Ip: []byte{10, 0, 0, 2}, Port: 40000},
		Destination: &api.Endpoint{Ip: []byte{192, 0, 2, 1}, Port: 443},
	}
	if state == api.ConnectionState_CONNECTION_STATE_CLOSED {
		c.Traffic = &api.Traffic{BytesOut: 10, BytesIn: 200, PacketsOut: 1, PacketsIn: 2}
	}
	return &api.Event{Body: &api.Event_Connection{Connection: c}}
}

func lookup(name string) *api.Event {
	c := connection(api.ConnectionState_CONNECTION_STATE_OPENED).GetConnection()
	return &api.Event{Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: []byte(name), Type: 28, Protocol: 17, Source: c.Source, Resolver: c.Destination}}}
}

func finding(kind api.FindingKind, detail string) *api.Event {
	return &api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: kind, Detail: detail, Lost: 5}}}
}

func change(kind api.ChangeKind) *api.Event {
	caller := &api.Caller{Pid: 77, Uid: 0, User: "root", LoginUser: "ops", Program: []byte("/usr/bin/palisade")}
	return &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: kind, Caller: caller, Reason: "leak", Detail: "3 processes"}}}
}

func ended() *api.Event {
	return &api.Event{Body: &api.Event_Ended{Ended: &api.Ended{ExitCode: new(int32(3)), Totals: &api.Totals{Events: 9, Denied: 2}}}}
}

func started() *api.Event {
	return &api.Event{Body: &api.Event_Started{Started: &api.Started{Manifest: &api.Manifest{
		Boundary: "emulated-vm", Kernel: "6.12", Uncovered: []string{"stdio", "workspace"},
		Controls: []*api.Control{
			{Name: "files", Where: api.Source_SOURCE_GUEST, State: api.ControlState_CONTROL_STATE_ENFORCED},
			{Name: "exec", State: api.ControlState_CONTROL_STATE_NOT_REQUESTED, Reason: "absent"},
		},
	}}}}
}

// values lists an enum's values, without the unspecified one.
func values[E ~int32](names map[int32]string) []E {
	var out []E
	for _, value := range slices.Sorted(maps.Keys(names))[1:] {
		out = append(out, E(value))
	}
	return out
}

// samples returns every kind of event, with every verdict.
func samples() []*api.Event {
	kinds := []*api.Event{
		execEvent(), syscallEvent("mount"), syscallEvent("ioctl", 1, 1<<63), syscallEvent("module"), started(), ended(),
		{Process: cat(), Body: &api.Event_Exit{Exit: &api.Exit{Signal: 9}}},
	}
	for _, operation := range values[api.FileOperation](api.FileOperation_name) {
		kinds = append(kinds, fileEvent(operation, "/a/b"))
	}
	kinds = append(kinds, lookup("_x._tcp.a.test"), lookup(""), lookup("odd \xff\n"))
	for _, state := range values[api.ConnectionState](api.ConnectionState_name) {
		kinds = append(kinds, connection(state), claimed(state))
	}
	for _, change := range values[api.DeviceChange](api.DeviceChange_name) {
		kinds = append(kinds, deviceEvent(change, gpu("odd\n\x1b[2J")), deviceEvent(change, nil))
	}
	kinds = append(kinds, reconfigured())
	for _, kind := range values[api.FindingKind](api.FindingKind_name) {
		kinds = append(kinds, finding(kind, "detail"))
	}
	for _, kind := range values[api.ChangeKind](api.ChangeKind_name) {
		kinds = append(kinds, change(kind), &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: kind}}})
	}

	var events []*api.Event
	for _, kind := range kinds {
		events = append(events, judged(kind, nil))
		for _, action := range values[api.Action](api.Action_name) {
			audited := verdict(action, api.Reason_REASON_NO_RULE)
			audited.Audited = true
			events = append(events, judged(kind, verdict(action, api.Reason_REASON_RULE)), judged(kind, audited))
		}
	}
	for _, reason := range values[api.Reason](api.Reason_name) {
		events = append(events, judged(read("/a"), verdict(api.Action_ACTION_DENY, reason)))
	}
	return events
}
