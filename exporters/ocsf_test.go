package exporters_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestEveryEventIsValid(t *testing.T) {
	for _, event := range sample.All() {
		ocsftest.Check(t, event)
		event.Process = nil
		ocsftest.Check(t, event)
		event.Sandbox = nil
		ocsftest.Check(t, event)
	}
}

func TestCommonFields(t *testing.T) {
	event := sample.Judged(sample.Read("/home/dev/key"), sample.Deny())
	event.Count, event.Truncated = 3, true
	e := ocsftest.Check(t, event)

	equal(t, "metadata", e.Metadata, ocsftest.Metadata{
		UID: "e1", EventCode: "file.denied", Sequence: 1, TenantUID: "t", IsTruncated: true,
		Labels: []string{"agent=a", "job=7", "session=s", "tenant=t", "user=u"},
	})
	equal(t, "time and count", []int64{e.Time, int64(e.Count)}, []int64{1_700_000_000_123, 3})
	equal(t, "identity",
		[]string{e.Actor.AppUID, e.Actor.Session.UID, e.Actor.User.UID, e.Unmapped.Sandbox.ID, e.Unmapped.Source},
		[]string{"a", "s", "u", "box", "guest"})
	equal(t, "policy", []string{e.Policy.Name, e.Policy.Version, e.Unmapped.Rule}, []string{"agent", "sha256:1f", "agent.yaml:7"})
	equal(t, "file", e.File, ocsftest.File{Path: "/home/dev/key", Name: "key"})
	equal(t, "user", e.Actor.Process.User, ocsftest.User{UID: "1000", Name: "dev"})
	equal(t, "ancestry", e.Actor.Process.Ancestry, []ocsftest.Process{
		{PID: 3, UID: "p3", Name: "sh", Path: "/usr/bin/dash", CmdLine: "sh -c ./postinstall"},
		{PID: 2, UID: "p2", Name: "npm", Path: "/usr/bin/node", CmdLine: "npm install"},
	})
}

func TestVerdicts(t *testing.T) {
	kill := func(reason api.Reason) *api.Verdict { return sample.Verdict(api.Action_ACTION_KILL, reason) }
	protected := sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_SELF_PROTECTION)
	audited := kill(api.Reason_REASON_RULE)
	audited.Audited = true
	for want, event := range map[string]*api.Event{
		"1001/2 file.allowed action=1 disposition=1 severity=1 rule":              sample.Judged(sample.Read("/a"), sample.Verdict(api.Action_ACTION_ALLOW, api.Reason_REASON_RULE)),
		"1001/2 file.denied action=2 disposition=2 severity=3 rule":               sample.Judged(sample.Read("/a"), sample.Deny()),
		"1001/2 file.denied action=2 disposition=2 severity=4 kill_failed":        sample.Judged(sample.Read("/a"), kill(api.Reason_REASON_KILL_FAILED)),
		"1007/1 exec.killed action=2 disposition=2 severity=4 rule":               sample.Judged(sample.Exec(), kill(api.Reason_REASON_RULE)),
		"1007/1 exec.audited action=3 disposition=15 severity=2 rule kill":        sample.Judged(sample.Exec(), audited),
		"1002/1 module.denied action=2 disposition=2 severity=4 self_protection":  sample.Judged(sample.Syscall("module"), protected),
		"1003/4 syscall.denied action=2 disposition=2 severity=4 self_protection": sample.Judged(sample.Syscall("bpf"), protected),
		"1003/4 syscall.traced action=0 disposition=0 severity=1":                 sample.Judged(sample.Syscall("ioctl"), nil),
		"4003/1 dns.denied action=2 disposition=2 severity=3 rule":                sample.Judged(sample.Lookup("a.test"), sample.Deny()),
		"4001/5 connection.denied action=2 disposition=2 severity=3 rule":         sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_REFUSED), sample.Deny()),
		"6002/3 sandbox.started action=0 disposition=0 severity=1":                sample.Judged(sample.Started(), nil),
		"2004/1 finding.loss action=0 disposition=0 severity=3":                   sample.Judged(sample.Finding(api.FindingKind_FINDING_KIND_LOSS, "x"), nil),
	} {
		e := ocsftest.Check(t, event)
		got := fmt.Sprintf("%d/%d %s action=%d disposition=%d severity=%d %s %s",
			e.ClassUID, e.ActivityID, e.Metadata.EventCode, e.ActionID, e.DispositionID, e.SeverityID, e.StatusDetail, e.Unmapped.AuditedAction)
		equal(t, "verdict", strings.TrimSpace(got), want)
	}
}

func TestBodies(t *testing.T) {
	e := ocsftest.Check(t, sample.Judged(sample.Exec(), nil))
	equal(t, "exec",
		[]string{e.Process.File.Path, e.Process.CmdLine, e.Process.UID, e.Process.ParentProcess.File.Path, e.Actor.Process.UID},
		[]string{"/usr/bin/cat", "cat key", "p4", "/usr/bin/dash", "p3"})
	equal(t, "argv", e.Unmapped.Argv, []string{"cat", "key"})

	e = ocsftest.Check(t, sample.Judged(&api.Event{Process: sample.Cat(), Body: &api.Event_Exit{Exit: &api.Exit{Signal: 9}}}, nil))
	equal(t, "exit", []int{e.ExitCode, e.Unmapped.Signal, int(e.Process.PID)}, []int{137, 9, 4})

	rename := sample.File(api.FileOperation_FILE_OPERATION_RENAME, "/a")
	rename.GetFile().NewPath, rename.GetFile().Directory = []byte("/b"), true
	equal(t, "rename", ocsftest.Check(t, sample.Judged(rename, nil)).FileResult, ocsftest.File{Path: "/b", Name: "b", TypeID: 2})

	e = ocsftest.Check(t, sample.Judged(sample.Syscall("ioctl", 1, 1<<63), nil))
	equal(t, "syscall", append(e.Unmapped.Args, e.Kernel.Name), []string{"0x1", "0x8000000000000000", "ioctl"})

	closed := sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_CLOSED), nil)
	e = ocsftest.Check(t, closed)
	equal(t, "destination", e.DstEndpoint, ocsftest.Endpoint{IP: "192.0.2.1", Port: 443})
	equal(t, "outbound traffic", e.Traffic, ocsftest.Traffic{BytesOut: 10, BytesIn: 200, PacketsOut: 1, PacketsIn: 2})
	closed.GetConnection().Inbound = true
	equal(t, "inbound traffic", ocsftest.Check(t, closed).Traffic, ocsftest.Traffic{BytesOut: 200, BytesIn: 10, PacketsOut: 2, PacketsIn: 1})

	equal(t, "controls", ocsftest.Check(t, sample.Judged(sample.Started(), nil)).Unmapped.Manifest.Controls, []ocsftest.Control{
		{Name: "files", Where: "guest", State: "enforced"}, {Name: "exec", State: "not requested", Reason: "absent"},
	})
	e = ocsftest.Check(t, sample.Judged(sample.Ended(), nil))
	equal(t, "end", []uint64{uint64(e.Unmapped.ExitCode), e.Unmapped.Totals.Events, e.Unmapped.Totals.Denied}, []uint64{3, 9, 2})
}

func TestOnlyAncestorsCommandLinesAreCut(t *testing.T) {
	long := strings.Repeat("x", 254)
	for _, args := range [][]string{{long, "y"}, {long, "yz"}, {long, "y", ""}} {
		event := sample.Judged(sample.Read("/a"), nil)
		event.Process.Argv, event.Process.Parent.Argv = sample.Argv(args...), sample.Argv(args...)
		e, whole := ocsftest.Check(t, event), strings.Join(args, " ")
		equal(t, "own command line", e.Actor.Process.CmdLine, whole)
		equal(t, "parent's command line", e.Actor.Process.ParentProcess.CmdLine, whole[:256])
		equal(t, "flag", e.Unmapped.AncestryTruncated, len(whole) > 256)
	}
}
