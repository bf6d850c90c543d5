package summary

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// strictWith returns a policy that allows nothing but what rule does.
func strictWith(t *testing.T, rule string) *policies.Policy {
	t.Helper()
	p, err := policies.LoadFiles([]*api.PolicyFile{
		{Path: "p.yaml", Content: []byte("apiVersion: palisade/v1\nextends: [./strict.yaml]\n" + rule)},
		{Path: "strict.yaml", Content: []byte("apiVersion: palisade/v1\nfiles: {read: []}\nexec: {allow: []}")},
	}, nil)
	if err != nil {
		t.Fatalf("%s: %v", rule, err)
	}
	return p
}

func allows(p *policies.Policy, e *api.Event) bool {
	a := accessOf(e)
	if need, ok := map[kind]table.Access{kindRead: table.Read, kindWrite: table.Write, kindExec: table.Exec}[a.kind]; ok {
		return !p.Evaluator(nil).Decide(a.name, need).Blocks() && (a.newName == "" || !p.Evaluator(nil).Decide(a.newName, need).Blocks())
	}
	c, _ := a.connection()
	evaluator := p.ConnectionEvaluator(policies.Host{})
	return !evaluator.Decide(c).Denied && (c.Name == "" || !evaluator.Lookup(c.Name).Denied)
}

func TestAdviceAllowsWhatWasDenied(t *testing.T) {
	rename, mkdir, inbound := write("/a/b"), write("/opt/venv"), connect("", "10.0.0.2", unix.IPPROTO_TCP, 3000)
	rename.GetFile().NewPath, mkdir.GetFile().Directory = []byte("/c/d"), true
	inbound.GetConnection().Inbound, inbound.GetConnection().Source = true, &api.Endpoint{Ip: netip.MustParseAddr("10.8.0.1").AsSlice()}
	for _, events := range [][]*api.Event{
		{read("/etc/hosts")}, {read("/")}, {read(`/a b/[c]*"é'\$(d)`)}, {write("/opt/x")}, {run("/opt/x")}, {rename}, {inbound},
		{mkdir}, {write("/a/b/1"), write("/a/b/2"), write("/a/b/.3"), write("/a/b/4")},
		{lookup("pypi.test")}, {lookup("_srv.a-b.test")},
		{because(api.Reason_REASON_WRONG_PORT, connect("a.test", "192.0.2.1", unix.IPPROTO_UDP, 443))},
		{because(api.Reason_REASON_NAME_MISMATCH, connect("a.test", "192.0.2.1", unix.IPPROTO_TCP, 443))},
		{because(api.Reason_REASON_PRIVATE_ADDRESS, connect("a.test", "10.0.0.1", unix.IPPROTO_TCP, 443))},
		{because(api.Reason_REASON_PRIVATE_ADDRESS, connect("", "fc00::1", unix.IPPROTO_ICMPV6, 0))},
		{because(api.Reason_REASON_NEVER_LOOKED_UP, connect("", "192.0.2.1", unix.IPPROTO_TCP, 22))},
	} {
		r := report(events...)
		if len(r.Denials) != 1 {
			t.Fatalf("%v gives %+v", events, r.Denials)
		}
		p := strictWith(t, r.Denials[0].AllowBy)
		for _, e := range events {
			if allows(strictWith(t, ""), e) || !allows(p, e) {
				t.Errorf("%q makes no difference to %v", r.Denials[0].AllowBy, e)
			}
		}
		if allows(p, read("/a/other")) || allows(p, lookup("other.test")) {
			t.Errorf("%q allows too much", r.Denials[0].AllowBy)
		}
	}
	if !allows(strictWith(t, report(mkdir).Denials[0].AllowBy), write("/opt/venv/bin/python")) {
		t.Error("a directory can be made, but not filled")
	}
}

func TestExecAdviceStartsNoAllowlist(t *testing.T) {
	started := judged(&api.Event{Body: &api.Event_Started{Started: &api.Started{Manifest: &api.Manifest{
		Controls: []*api.Control{{Name: "exec", State: api.ControlState_CONTROL_STATE_NOT_REQUESTED}},
	}}}})
	if got := report(started, run("/opt/x")).Denials[0].AllowBy; got != `files: {read: ["/opt/x"]}` {
		t.Errorf("got %q", got)
	}
}

func TestNoAdviceWhereNoneIsSound(t *testing.T) {
	cut := read("/a/b")
	cut.Truncated = true
	for _, e := range []*api.Event{
		byRule(read("/a")), byRule(lookup("a.test")), cut, read("/etc/\x01"), read("/etc/\xff"), read("memfd"), read("/a/../etc"),
		lookup("*.test"), lookup("**"), lookup("a.test; b"), lookup(""), lookup("192.0.2.1"), lookup("metadata.google.internal"),
		because(api.Reason_REASON_SELF_PROTECTION, write("/sys/x")), because(api.Reason_REASON_MEMORY_BACKED, run("/x")),
		because(api.Reason_REASON_ISOLATED, lookup("a.test")),
		because(api.Reason_REASON_SPOOFED, connect("", "192.0.2.1", unix.IPPROTO_TCP, 443)),
		because(api.Reason_REASON_NOT_RESOLVER, connect("", "192.0.2.1", unix.IPPROTO_UDP, 53)),
		because(api.Reason_REASON_PRIVATE_ADDRESS, connect("", "169.254.7.7", unix.IPPROTO_TCP, 80)),
		because(api.Reason_REASON_PRIVATE_ADDRESS, connect("a.test", "127.0.0.1", unix.IPPROTO_TCP, 80)),
		connect("", "192.0.2.1", unix.IPPROTO_GRE, 0), connect("", "192.0.2.1", unix.IPPROTO_TCP, 0),
	} {
		if d := report(e).Denials[0]; d.AllowBy != "" || d.Grant != "" {
			t.Errorf("%v gives %+v", e, d)
		}
	}
}

func FuzzReport(f *testing.F) {
	for _, e := range []*api.Event{read("/a/b"), run("/a"), lookup("a.test"), connect("a.test", "192.0.2.1", unix.IPPROTO_TCP, 443)} {
		data, _ := proto.Marshal(e)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		e := &api.Event{}
		if proto.Unmarshal(data, e) != nil {
			return
		}
		for _, d := range report(e).Denials {
			command, _, _ := strings.Cut(d.Grant, " --reason ")
			if strings.ContainsAny(command, "$`;&|<>*?'\"\\\n(){}") || strings.ContainsAny(d.Target+d.AllowBy, "\x1b\n") {
				t.Errorf("%v gives %+v", e, d)
			}
			// An event's reason may be at odds with its address, which no kernel reports.
			if d.AllowBy != "" && e.GetConnection() == nil && !allows(strictWith(t, d.AllowBy), e) {
				t.Errorf("%q doesn't allow %v", d.AllowBy, e)
			}
		}
	})
}
