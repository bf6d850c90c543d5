// Package sample makes events of every kind, for tests and for the event reference.
package sample

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// Sandbox is the one that Judged gives an event.
var Sandbox = &api.Sandbox{
	Id: "box", Instance: "i1", PolicyName: "agent", PolicyVersion: "sha256:1f",
	Labels: map[string]string{"agent": "a", "session": "s", "user": "u", "tenant": "t", "job": "7"},
}

// Argv makes arguments.
func Argv(args ...string) [][]byte {
	var out [][]byte
	for _, arg := range args {
		out = append(out, []byte(arg))
	}
	return out
}

// Cat returns a process with two ancestors.
func Cat() *api.Process {
	npm := &api.Process{Id: "p2", Pid: 2, Name: []byte("npm"), Path: []byte("/usr/bin/node"), Argv: Argv("npm", "install")}
	sh := &api.Process{Id: "p3", Pid: 3, Name: []byte("sh"), Path: []byte("/usr/bin/dash"), Argv: Argv("sh", "-c", "./postinstall"), Parent: npm}
	return &api.Process{
		Id: "p4", Pid: 4, Uid: 1000, User: "dev", Name: []byte("cat"), Path: []byte("/usr/bin/cat"),
		Argv: Argv("cat", "key"), Cwd: []byte("/workspace"), Parent: sh,
	}
}

// Verdict returns one that a rule gave.
func Verdict(action api.Action, reason api.Reason) *api.Verdict {
	return &api.Verdict{Action: action, Reason: reason, Rule: "agent.yaml:7"}
}

// Deny returns a denial.
func Deny() *api.Verdict { return Verdict(api.Action_ACTION_DENY, api.Reason_REASON_RULE) }

// Judged gives an event what a sensor's stream would.
func Judged(event *api.Event, v *api.Verdict) *api.Event {
	event = proto.CloneOf(event)
	event.Uid, event.Sequence, event.Source, event.Sandbox = "e1", 1, api.Source_SOURCE_GUEST, Sandbox
	event.TimeUnixNano, event.Verdict = 1_700_000_000_123_456_789, v
	return event
}

// File returns an operation on a file.
func File(operation api.FileOperation, path string) *api.Event {
	return &api.Event{Process: Cat(), Body: &api.Event_File{File: &api.File{Operation: operation, Path: []byte(path)}}}
}

// Read returns a read of a file.
func Read(path string) *api.Event { return File(api.FileOperation_FILE_OPERATION_READ, path) }

// Exec returns the start of a program.
func Exec() *api.Event {
	p := Cat()
	return &api.Event{Process: p.Parent, Body: &api.Event_Exec{Exec: &api.Exec{Path: p.Path, Argv: p.Argv, Cwd: p.Cwd, Process: p}}}
}

// Syscall returns a system call.
func Syscall(name string, args ...uint64) *api.Event {
	return &api.Event{Process: Cat(), Body: &api.Event_Syscall{Syscall: &api.Syscall{Name: name, Args: args}}}
}

// Connection returns a TCP flow.
func Connection(state api.ConnectionState) *api.Event {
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

// Lookup returns a DNS query.
func Lookup(name string) *api.Event {
	c := Connection(api.ConnectionState_CONNECTION_STATE_OPENED).GetConnection()
	return &api.Event{Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: []byte(name), Type: 28, Protocol: 17, Source: c.Source, Resolver: c.Destination}}}
}

// Finding returns a finding.
func Finding(kind api.FindingKind, detail string) *api.Event {
	return &api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: kind, Detail: detail, Lost: 5, Stage: api.LossStage_LOSS_STAGE_RING}}}
}

// Change returns what an operator did.
func Change(kind api.ChangeKind) *api.Event {
	caller := &api.Caller{Pid: 77, Uid: 0, User: "root", LoginUser: "ops", Program: []byte("/usr/bin/palisade")}
	return &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: kind, Caller: caller, Reason: "leak", Detail: "3 processes"}}}
}

// Ended returns a sandbox's last event.
func Ended() *api.Event {
	return &api.Event{Body: &api.Event_Ended{Ended: &api.Ended{ExitCode: new(int32(3)), Totals: &api.Totals{Events: 9, Denied: 2}}}}
}

// Started returns its first.
func Started() *api.Event {
	return &api.Event{Body: &api.Event_Started{Started: &api.Started{Manifest: &api.Manifest{
		Boundary: "emulated-vm", Kernel: "6.12", Uncovered: []string{"stdio", "workspace"},
		Controls: []*api.Control{
			{Name: "files", Where: api.Source_SOURCE_GUEST, State: api.ControlState_CONTROL_STATE_ENFORCED},
			{Name: "exec", State: api.ControlState_CONTROL_STATE_NOT_REQUESTED, Reason: "absent"},
		},
	}}}}
}

// Values lists an enum's values, without the unspecified one.
func Values[E ~int32](names map[int32]string) []E {
	var out []E
	for _, value := range slices.Sorted(maps.Keys(names))[1:] {
		out = append(out, E(value))
	}
	return out
}

// All returns every kind of event, with every verdict.
func All() []*api.Event {
	kinds := []*api.Event{
		Exec(), Syscall("mount"), Syscall("ioctl", 1, 1<<63), Syscall("module"), Started(), Ended(),
		{Process: Cat(), Body: &api.Event_Exit{Exit: &api.Exit{Signal: 9}}},
	}
	for _, operation := range Values[api.FileOperation](api.FileOperation_name) {
		kinds = append(kinds, File(operation, "/a/b"))
	}
	kinds = append(kinds, Lookup("_x._tcp.a.test"), Lookup(""), Lookup("odd \xff\n"))
	for _, state := range Values[api.ConnectionState](api.ConnectionState_name) {
		kinds = append(kinds, Connection(state), Claimed(state))
	}
	for _, change := range Values[api.DeviceChange](api.DeviceChange_name) {
		kinds = append(kinds, Device(change, GPU("odd\n\x1b[2J")), Device(change, nil))
	}
	kinds = append(kinds, Reconfigured())
	kinds = append(kinds, details()...)
	for _, kind := range Values[api.FindingKind](api.FindingKind_name) {
		kinds = append(kinds, Finding(kind, "detail"))
	}
	for _, kind := range Values[api.ChangeKind](api.ChangeKind_name) {
		kinds = append(kinds, Change(kind), &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: kind}}})
	}

	var events []*api.Event
	for _, kind := range kinds {
		events = append(events, Judged(kind, nil))
		for _, action := range Values[api.Action](api.Action_name) {
			audited := Verdict(action, api.Reason_REASON_NO_RULE)
			audited.Audited = true
			events = append(events, Judged(kind, Verdict(action, api.Reason_REASON_RULE)), Judged(kind, audited))
		}
	}
	for _, reason := range Values[api.Reason](api.Reason_name) {
		events = append(events, Judged(Read("/a"), Verdict(api.Action_ACTION_DENY, reason)))
	}
	return events
}

// GPU returns a PCI device.
func GPU(problems ...string) *api.PciDevice {
	return &api.PciDevice{Address: "0000:41:00.0", Id: "10de:2330", Group: 7, Problems: problems}
}

// Device returns what became of one.
func Device(change api.DeviceChange, device *api.PciDevice) *api.Event {
	return &api.Event{Body: &api.Event_Device{Device: &api.Device{Change: change, Device: device}}}
}

// Claimed returns a flow whose process a guest named.
func Claimed(state api.ConnectionState) *api.Event {
	event := Connection(state)
	event.GetConnection().ClaimedBy = Cat()
	return event
}

// Reconfigured returns a change of manifest.
func Reconfigured() *api.Event {
	manifest := &api.Manifest{Boundary: "microvm-unsafe-dma", Vmm: "qemu", Devices: []*api.PciDevice{GPU("no reset"), {Group: 9}}}
	return &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: api.ChangeKind_CHANGE_KIND_MANIFEST, Detail: "it got a device", Manifest: manifest}}}
}

// details returns events with the fields that the plainest of each kind lack.
func details() []*api.Event {
	renamed, compat, named := File(api.FileOperation_FILE_OPERATION_RENAME, "/a"), Syscall("ioctl", 1), Claimed(api.ConnectionState_CONNECTION_STATE_OPENED)
	renamed.GetFile().NewPath, renamed.Count, renamed.Truncated = []byte("/b"), 2, true
	compat.GetSyscall().Compat, compat.Process.Parent.Argv = true, Argv(strings.Repeat("long ", 100))
	named.GetConnection().Destination.Hostname = []byte("a.test")
	unreadable := Connection(api.ConnectionState_CONNECTION_STATE_REFUSED)
	unreadable.GetConnection().Source, unreadable.GetConnection().Destination = nil, nil

	breach, loss := Finding(api.FindingKind_FINDING_KIND_BREACH, "detail"), Finding(api.FindingKind_FINDING_KIND_LOSS, "detail")
	breach.GetFinding().Limit = "duration"
	loss.GetFinding().Stage, loss.GetFinding().Sink, loss.GetFinding().OfNotices = api.LossStage_LOSS_STAGE_SINK, "splunk", true
	escape := Finding(api.FindingKind_FINDING_KIND_VMM_ESCAPE, "detail")
	escape.Process = Cat()

	end, beat := Ended(), Change(api.ChangeKind_CHANGE_KIND_HEARTBEAT)
	end.GetEnded().Cause, end.GetEnded().Totals.EgressBytes = api.EndCause_END_CAUSE_EXITED, new(uint64(1))
	beat.GetChange().Heartbeat = &api.Heartbeat{Sandboxes: 1, Sinks: []*api.SinkStatus{{Name: "splunk", Failure: "refused"}}}
	return []*api.Event{renamed, compat, named, unreadable, breach, loss, escape, end, beat}
}
