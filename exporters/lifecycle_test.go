package exporters_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// agents gives an event what an agent's stream would.
func agents(event *api.Event) *api.Event {
	event = sample.Judged(event, nil)
	event.Sandbox, event.Sequence, event.Source = nil, 0, api.Source_SOURCE_HOST
	return event
}

func TestChangeNamesCallerAndReason(t *testing.T) {
	e := ocsftest.Check(t, sample.Judged(sample.Change(api.ChangeKind_CHANGE_KIND_FREEZE), nil))
	equal(t, "change",
		[]string{e.Metadata.EventCode, e.Message, e.Unmapped.Reason, e.Unmapped.LoginUser, e.App.UID, e.Unmapped.Sandbox.Instance, e.Actor.User.UID},
		[]string{"sandbox.frozen", "3 processes", "leak", "ops", "box", "i1", "u"})
	caller := ocsftest.Process{
		PID: 77, Name: "palisade", User: ocsftest.User{UID: "0", Name: "root"},
		File: ocsftest.File{Path: "/usr/bin/palisade", Name: "palisade", TypeID: 1},
	}
	equal(t, "caller", e.Actor.Process, caller)

	start := sample.Started()
	start.GetStarted().Caller = sample.Change(0).GetChange().Caller
	equal(t, "who attached", ocsftest.Check(t, sample.Judged(start, nil)).Actor.Process, caller)

	e = ocsftest.Check(t, agents(sample.Change(api.ChangeKind_CHANGE_KIND_HOLD)))
	equal(t, "agent's event", []string{e.Metadata.EventCode, e.App.Name}, []string{"hold.placed", "agent"})
	for _, absent := range []string{`"sandbox"`, `"sequence"`, `"policy"`} {
		equal(t, absent+" in "+e.Line, strings.Contains(e.Line, absent), false)
	}
	equal(t, "a kind of a later build", ocsftest.Check(t, agents(sample.Change(99))).Metadata.EventCode, "change.unknown")
}

func TestEndSaysOnlyWhatIsKnown(t *testing.T) {
	event := sample.Judged(sample.Ended(), nil)
	equal(t, "bytes that were not counted", ocsftest.Check(t, event).Unmapped.Totals.EgressBytes, nil)

	end := event.GetEnded()
	end.ExitCode, end.Cause, end.Totals.EgressBytes = nil, api.EndCause_END_CAUSE_DETACHED, new(uint64(0))
	e := ocsftest.Check(t, event)
	equal(t, "cause", e.Unmapped.Cause, "detached")
	equal(t, "bytes", e.Unmapped.Totals.EgressBytes, new(uint64(0)))
	equal(t, "has an exit code", strings.Contains(e.Line, "exit_code"), false)
}

func TestBreachNamesItsLimit(t *testing.T) {
	breach := sample.Finding(api.FindingKind_FINDING_KIND_BREACH, "over")
	breach.GetFinding().Limit = "egressBytes"
	equal(t, "limit", ocsftest.Check(t, sample.Judged(breach, nil)).Unmapped.Limit, "egressBytes")
}

func TestTextOfEveryEvent(t *testing.T) {
	folded, end := sample.Judged(sample.Read("/etc/shadow"), sample.Deny()), sample.Ended()
	folded.Count, end.GetEnded().Cause = 4, api.EndCause_END_CAUSE_STOPPED
	isolated := sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_ISOLATED)

	var out strings.Builder
	export(t, exporters.NewText(&out, exporters.WithAll()),
		agents(&api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: api.ChangeKind_CHANGE_KIND_AGENT_START}}}),
		sample.Judged(sample.Started(), nil),
		sample.Judged(sample.Exec(), nil),
		sample.Judged(sample.Read("/a"), sample.Verdict(api.Action_ACTION_ALLOW, api.Reason_REASON_RULE)),
		folded,
		sample.Judged(sample.Syscall("ioctl"), nil),
		sample.Judged(sample.Lookup("a.test"), nil),
		sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_OPENED), nil),
		sample.Judged(sample.Change(api.ChangeKind_CHANGE_KIND_ISOLATE), nil),
		sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_CLOSED), isolated),
		sample.Judged(&api.Event{Process: sample.Cat(), Body: &api.Event_Exit{Exit: &api.Exit{Signal: 9}}}, nil),
		sample.Judged(end, nil),
		sample.Judged(&api.Event{}, nil),
	)
	equal(t, "lines", strings.ReplaceAll(out.String(), "2023-11-14T22:13:20.123Z ", "T "), `T - agent started
T box started: boundary emulated-vm, files enforced
T box allowed exec /usr/bin/cat with key by sh [/usr/bin/dash] [pid 3]
T box allowed read /a by /usr/bin/cat (rule agent.yaml:7) [pid 4]
T box denied read /etc/shadow by /usr/bin/cat (rule agent.yaml:7) [pid 4] [4 times]
T box traced syscall ioctl by /usr/bin/cat [pid 4]
T box allowed lookup of a.test
T box allowed tcp to 192.0.2.1:443
T box sandbox isolated by ops as root: 3 processes (reason: leak)
T box closed tcp to 192.0.2.1:443, 10 bytes sent and 200 received (the sandbox is isolated)
T box exit of /usr/bin/cat on signal 9 [pid 4]
T box ended (stopped) with code 3: events 9, denied 2, killed 0, audited 0, findings 0, lost 0
T box an event of a kind that this build doesn't know
`)
}

func TestEachEventIsOneSafeLine(t *testing.T) {
	const odd = "a\n\x1b[2J\u202e"
	oddChange, oddStart, oddExec := sample.Change(api.ChangeKind_CHANGE_KIND_STOP), sample.Started(), sample.Exec()
	c := oddChange.GetChange()
	c.Reason, c.Detail, c.Caller.User, c.Caller.LoginUser = odd, odd, odd, odd
	oddStart.GetStarted().Manifest.Boundary, oddExec.GetExec().Argv = odd, sample.Argv("x", odd)
	oddChange.Sandbox = &api.Sandbox{Id: odd}
	events := append(sample.All(), oddChange, oddStart, oddExec)

	var out strings.Builder
	export(t, exporters.NewText(&out, exporters.WithAll()), events...)
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	equal(t, "lines", len(lines), len(events))
	for _, line := range lines {
		if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) || strings.Contains(line, "doesn't know") {
			t.Errorf("wrote %q", line)
		}
	}
}

func TestTextShowsChangesAndLimits(t *testing.T) {
	var out strings.Builder
	export(t, exporters.NewText(&out),
		sample.Judged(sample.Syscall("fork"), sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_PROCESS_LIMIT)),
		sample.Judged(sample.Change(api.ChangeKind_CHANGE_KIND_STOP), nil))
	equal(t, "lines", out.String(), `palisade: denied syscall fork by /usr/bin/cat (limits.processes is reached)
palisade: sandbox stopped by ops as root: 3 processes (reason: leak)
`)
}
