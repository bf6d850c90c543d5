package summary

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

func judged(e *api.Event) *api.Event {
	e.Sandbox = &api.Sandbox{Id: "job", Instance: "1"}
	e.Verdict = &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_NO_RULE, Rule: "default"}
	return e
}

func file(operation api.FileOperation, path string) *api.Event {
	return judged(&api.Event{Body: &api.Event_File{File: &api.File{Operation: operation, Path: []byte(path)}}})
}

func read(path string) *api.Event { return file(api.FileOperation_FILE_OPERATION_READ, path) }

func write(path string) *api.Event { return file(api.FileOperation_FILE_OPERATION_CREATE, path) }

func run(path string) *api.Event {
	return judged(&api.Event{Body: &api.Event_Exec{Exec: &api.Exec{Path: []byte(path)}}})
}

func lookup(name string) *api.Event {
	return judged(&api.Event{Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: []byte(name)}}})
}

func connect(name, address string, protocol, port uint32) *api.Event {
	peer := &api.Endpoint{Hostname: []byte(name), Ip: netip.MustParseAddr(address).AsSlice(), Port: port}
	return judged(&api.Event{Body: &api.Event_Connection{Connection: &api.Connection{Protocol: protocol, Destination: peer}}})
}

func because(reason api.Reason, e *api.Event) *api.Event { e.Verdict.Reason = reason; return e }

func byRule(e *api.Event) *api.Event {
	e.Verdict.Rule = "p.yaml:7"
	return because(api.Reason_REASON_RULE, e)
}

func allowed(e *api.Event) *api.Event { e.Verdict.Action = api.Action_ACTION_ALLOW; return e }

func audit(e *api.Event) *api.Event { e.Verdict.Audited = true; return e }

func report(events ...*api.Event) Report {
	var s Summary
	for _, e := range events {
		s.Add(e)
	}
	return s.Report()
}

func checkDenials(t *testing.T, r Report, want ...string) {
	t.Helper()
	var got []string
	for _, d := range r.Denials {
		got = append(got, fmt.Sprintf("%s %s %s +%d x%d", d.Outcome, d.Access, d.Target, d.OtherTargets, d.Count))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestGroupsAndRanks(t *testing.T) {
	kill, folded, closed := byRule(read("/run/secret")), lookup("b.test"), audit(connect("c.test", "192.0.2.1", unix.IPPROTO_TCP, 8443))
	kill.Verdict.Action, folded.Count = api.Action_ACTION_KILL, 5
	folded.Process = &api.Process{Name: []byte("pip")}
	closed.GetConnection().State = api.ConnectionState_CONNECTION_STATE_CLOSED
	r := report(
		audit(lookup("c.test")), audit(connect("c.test", "192.0.2.1", unix.IPPROTO_TCP, 8443)), closed,
		read("/etc/a b"), allowed(read("/usr/x")), lookup("a.test"), lookup("a.test"), folded, write("/x"), kill,
	)
	checkDenials(t, r, "killed read /run/secret +0 x1", "denied lookup b.test +0 x5", "denied write /x +0 x1",
		`denied read "/etc/a b" +0 x1`, "denied lookup a.test +0 x2", "audited connect c.test:8443/tcp +0 x1")
	if d := r.Denials[0]; !strings.Contains(d.Cause, "p.yaml:7") || !slices.Equal(r.Denials[1].Programs, []string{"pip"}) {
		t.Errorf("got %+v", r.Denials[:2])
	}
}

func TestFoldsWhatHasOneCure(t *testing.T) {
	var events []*api.Event
	for i := range minSiblings {
		events = append(events, write(fmt.Sprint("/opt/venv/", i)), byRule(read(fmt.Sprintf("/%d/key.pem", i))),
			because(api.Reason_REASON_ISOLATED, lookup(fmt.Sprint(i, ".test"))))
	}
	checkDenials(t, report(events...), "denied lookup 0.test +3 x4", "denied write /opt/venv/0 +3 x4", "denied read /0/key.pem +3 x4")
	for _, wide := range []string{"/", "/etc/", "/root/", "/home/user/", "/proc/7/"} {
		if r := report(read(wide+"a"), read(wide+"b"), read(wide+"c"), read(wide+"d")); len(r.Denials) != 4 {
			t.Errorf("all of %s is advised: %+v", wide, r.Denials)
		}
	}
}

func TestSearchSuffixes(t *testing.T) {
	r := report(
		lookup("pypi.test.ns.svc.cluster.local"), lookup("pypi.test.cluster.local"), lookup("pypi.test.corp.test"), lookup("pypi.test"),
		lookup("ok.test.cluster.local"), allowed(lookup("ok.test")),
		lookup("db.team.ns.svc.cluster.local"), allowed(lookup("db.team.svc.cluster.local")),
		lookup("files"), lookup("files.test"), lookup("ok.test.test"), byRule(lookup("ok.test.paste.test")), lookup("other.cluster.local"),
	)
	checkDenials(t, r, "denied lookup pypi.test +0 x1", "denied lookup files +0 x1", "denied lookup files.test +0 x1",
		"denied lookup ok.test.test +0 x1", "denied lookup ok.test.paste.test +0 x1", "denied lookup other.cluster.local +0 x1")
	if r.SearchMisses != 5 || !slices.Equal(r.SearchSuffixes, []string{"ns.svc.cluster.local", "cluster.local", "corp.test"}) {
		t.Errorf("%d misses under %q", r.SearchMisses, r.SearchSuffixes)
	}
}

func TestNotices(t *testing.T) {
	finding := func(f *api.Finding) *api.Event { return judged(&api.Event{Body: &api.Event_Finding{Finding: f}}) }
	stop := judged(&api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: api.ChangeKind_CHANGE_KIND_STOP, Reason: "loop", Caller: &api.Caller{User: "ops"}}}})
	r := report(
		lookup("a.test"), finding(&api.Finding{Kind: api.FindingKind_FINDING_KIND_LOSS, Lost: 7}),
		finding(&api.Finding{Kind: api.FindingKind_FINDING_KIND_BREACH, Detail: "limits.denials"}), stop, stop,
		judged(&api.Event{Body: &api.Event_Ended{Ended: &api.Ended{Cause: api.EndCause_END_CAUSE_STOPPED, ExitCode: proto.Int32(137)}}}),
	)
	want := []Notice{{"job", "breach: limits.denials", 1}, {"job", "ended: stopped, exit code 137", 1}, {"job", "stop by ops (loop)", 2}}
	if !slices.Equal(r.Notices, want) || r.Lost != 7 {
		t.Errorf("got %+v", r)
	}
	if d := r.Denials[0]; d.Grant != "" || d.AllowBy == "" {
		t.Errorf("a sandbox that has ended gets %+v", d)
	}
}

func TestAFloodIsBoundedAndHidesNoOtherKind(t *testing.T) {
	const flood = 3 * maxNames
	var s Summary
	for i := range flood {
		e := lookup(fmt.Sprint("n", i, ".test"))
		e.Sandbox.Instance = fmt.Sprint(i)
		s.Add(e)
		s.Add(&api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Detail: fmt.Sprint(i)}}})
	}
	s.Add(write("/opt/x"))
	r := s.Report()
	if len(s.groups) > maxGroups+1 || len(s.names) > maxNames || len(s.sandboxes) > maxSandboxes || len(r.Notices) > maxNotices {
		t.Errorf("it holds %d groups, %d names, %d sandboxes and %d notices", len(s.groups), len(s.names), len(s.sandboxes), len(r.Notices))
	}
	if r.Unlisted != flood-maxGroups || r.Denials[1].Target != "/opt/x" {
		t.Errorf("%d are unlisted, and the second is %+v", r.Unlisted, r.Denials[1])
	}
}

func TestEveryReasonHasWords(t *testing.T) {
	for number := range api.Reason_name {
		if g := (group{groupKey: groupKey{reason: api.Reason(number)}}); number != 0 && !strings.Contains(g.cause(), " ") {
			t.Errorf("%v has none", g.reason)
		}
	}
}

func TestDevicesAndAVMMsDenialsAreExplained(t *testing.T) {
	device := func(reason api.Reason, d *api.PciDevice) *api.Event {
		return because(reason, judged(&api.Event{Body: &api.Event_Device{Device: &api.Device{Device: d}}}))
	}
	var got []string
	for _, d := range report(
		device(api.Reason_REASON_DEVICE_NOT_GRANTED, &api.PciDevice{Address: "0000:41:00.0", Group: 7}),
		device(api.Reason_REASON_DEVICE_IN_USE, &api.PciDevice{Group: 8}),
		because(api.Reason_REASON_VMM_CONFINED, read("/etc/shadow")),
	).Denials {
		if d.AllowBy != "" || d.Cause == d.Reason {
			t.Errorf("got %+v, want a cause in words and no rule", d)
		}
		got = append(got, d.Access+" "+d.Target)
	}
	if diff := cmp.Diff([]string{"device 0000:41:00.0", "read /etc/shadow", "device iommu-group-8"}, got); diff != "" {
		t.Error(diff)
	}
}
