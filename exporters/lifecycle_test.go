package exporters_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// agents gives an event what an agent's stream would.
func agents(event *api.Event) *api.Event {
	event = judged(event, nil)
	event.Sandbox, event.Sequence, event.Source = nil, 0, api.Source_SOURCE_HOST
	return event
}

func TestChangeNamesCallerAndReason(t *testing.T) {
	e := ocsftest.Check(t, judged(change(api.ChangeKind_CHANGE_KIND_FREEZE), nil))
	equal(t, "change",
		[]string{e.Metadata.EventCode, e.Message, e.Unmapped.Reason, e.Unmapped.LoginUser, e.App.UID, e.Unmapped.Sandbox.Instance, e.Actor.User.UID},
		[]string{"sandbox.frozen", "3 processes", "leak", "ops", "box", "i1", "u"})
	caller := ocsftest.Process{
		PID: 77, Name: "palisade", User: ocsftest.User{UID: "0", Name: "root"},
		File: ocsftest.File{Path: "/usr/bin/palisade", Name: "palisade", TypeID: 1},
	}
	equal(t, "caller", e.Actor.Process, caller)

	start := started()
	start.GetStarted().Caller = change(0).GetChange().Caller
	equal(t, "who attached", ocsftest.Check(t, judged(start, nil)).Actor.Process, caller)

	e = ocsftest.Check(t, agents(change(api.ChangeKind_CHANGE_KIND_HOLD)))
	equal(t, "agent's event", []string{e.Metadata.EventCode, e.App.Name}, []string{"hold.placed", "agent"})
	for _, absent := range []string{`"sandbox"`, `"sequence"`, `"policy"`} {
		equal(t, absent+" in "+e.Line, strings.Contains(e.Line, absent), false)
	}
	equal(t, "a kind of a later build", ocsftest.Check(t, agents(change(99))).Metadata.EventCode, "change.unknown")
}

func TestReferenceClassifiesChanges(t *testing.T) {
	rows := documented(t, "Changes", "(?m)^\\| (`.+ \\| \\d+ \\w+ \\| \\d) \\|$")
	for _, kind := range values[api.ChangeKind](api.ChangeKind_name) {
		e, listed := ocsftest.Check(t, judged(change(kind), nil)), false
		for row := range rows {
			listed = listed || strings.Contains(row, "`"+e.Metadata.EventCode+"`") &&
				strings.Contains(row, fmt.Sprintf("| %d ", e.ActivityID)) && strings.HasSuffix(row, fmt.Sprint(e.SeverityID))
		}
		equal(t, "docs/events.md has the activity and severity of "+e.Metadata.EventCode, listed, true)
	}
}

func TestEndSaysOnlyWhatIsKnown(t *testing.T) {
	event := judged(ended(), nil)
	equal(t, "bytes that were not counted", ocsftest.Check(t, event).Unmapped.Totals.EgressBytes, nil)

	end := event.GetEnded()
	end.ExitCode, end.Cause, end.Totals.EgressBytes = nil, api.EndCause_END_CAUSE_DETACHED, new(uint64(0))
	e := ocsftest.Check(t, event)
	equal(t, "cause", e.Unmapped.Cause, "detached")
	equal(t, "bytes", e.Unmapped.Totals.EgressBytes, new(uint64(0)))
	equal(t, "has an exit code", strings.Contains(e.Line, "exit_code"), false)
}

func TestBreachNamesItsLimit(t *testing.T) {
	breach := finding(api.FindingKind_FINDING_KIND_BREACH, "over")
	breach.GetFinding().Limit = "egressBytes"
	equal(t, "limit", ocsftest.Check(t, judged(breach, nil)).Unmapped.Limit, "egressBytes")
}

func TestTextOfEveryEvent(t *testing.T) {
	folded, end := judged(read("/etc/shadow"), deny()), ended()
	folded.Count, end.GetEnded().Cause = 4, api.EndCause_END_CAUSE_STOPPED
	isolated := verdict(api.Action_ACTION_DENY, api.Reason_REASON_ISOLATED)

	var out strings.Builder
	export(t, exporters.NewText(&out, exporters.WithAll()),
		agents(&api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: api.ChangeKind_CHANGE_KIND_AGENT_START}}}),
		judged(started(), nil),
		judged(execEvent(), nil),
		judged(read("/a"), verdict(api.Action_ACTION_ALLOW, api.Reason_REASON_RULE)),
		folded,
		judged(syscallEvent("ioctl"), nil),
		judged(lookup("a.test"), nil),
		judged(connection(api.ConnectionState_CONNECTION_STATE_OPENED), nil),
		judged(change(api.ChangeKind_CHANGE_KIND_ISOLATE), nil),
		judged(connection(api.ConnectionState_CONNECTION_STATE_CLOSED), isolated),
		judged(&api.Event{Process: cat(), Body: &api.Event_Exit{Exit: &api.Exit{Signal: 9}}}, nil),
		judged(end, nil),
		judged(&api.Event{}, nil),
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
	oddChange, oddStart, oddExec := change(api.ChangeKind_CHANGE_KIND_STOP), started(), execEvent()
	c := oddChange.GetChange()
	c.Reason, c.Detail, c.Caller.User, c.Caller.LoginUser = odd, odd, odd, odd
	oddStart.GetStarted().Manifest.Boundary, oddExec.GetExec().Argv = odd, argv("x", odd)
	oddChange.Sandbox = &api.Sandbox{Id: odd}
	events := append(samples(), oddChange, oddStart, oddExec)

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
		judged(syscallEvent("fork"), verdict(api.Action_ACTION_DENY, api.Reason_REASON_PROCESS_LIMIT)),
		judged(change(api.ChangeKind_CHANGE_KIND_STOP), nil))
	equal(t, "lines", out.String(), `palisade: denied syscall fork by /usr/bin/cat (limits.processes is reached)
palisade: sandbox stopped by ops as root: 3 processes (reason: leak)
`)
}
