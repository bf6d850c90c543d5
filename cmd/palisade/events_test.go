package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/summary"
	"github.com/palisade-sandbox/palisade/policies"
)

// stored completes an event of the sandbox "job". With a reason, it is a denial.
func stored(instance string, reason api.Reason, e *api.Event) *api.Event {
	e.Uid, e.Source, e.Sequence, e.TimeUnixNano = "uid", api.Source_SOURCE_HOST, 1, time.Now().Add(-time.Hour).UnixNano()
	e.Sandbox = &api.Sandbox{Id: "job", Instance: instance, PolicyName: "p", PolicyVersion: "v", Labels: map[string]string{"k": "v"}}
	if reason != api.Reason_REASON_UNSPECIFIED {
		e.Verdict = &api.Verdict{Action: api.Action_ACTION_DENY, Reason: reason, Rule: "default"}
	}
	return e
}

func started(instance string) *api.Event {
	return stored(instance, 0, &api.Event{Body: &api.Event_Started{Started: &api.Started{Manifest: &api.Manifest{}}}})
}

func deniedLookup(instance, name string) *api.Event {
	return stored(instance, api.Reason_REASON_NO_RULE, &api.Event{Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: []byte(name), Type: 1}}})
}

func deniedWrite(instance, path string) *api.Event {
	return stored(instance, api.Reason_REASON_NO_RULE, &api.Event{
		Process: &api.Process{Pid: 7, Name: []byte("pip"), Path: []byte("/usr/bin/python3")},
		Body:    &api.Event_File{File: &api.File{Operation: api.FileOperation_FILE_OPERATION_CREATE, Path: []byte(path)}},
	})
}

func TestEventsWithAndWithoutAnAgent(t *testing.T) {
	agent, stop := fakeAgent(t, nil, nil)
	agent.Store(t, started("1"), deniedWrite("1", "/a\x1b[2J\n"), stored("1", 0, &api.Event{Body: &api.Event_Ended{Ended: &api.Ended{}}}))
	for _, stateDir := range []string{t.TempDir(), agent.StateDir} {
		for line, count := range map[string]int{
			"": 3, "job --denied": 1, "other": 0, "--label k=v --since 2h": 3, "--label k=w": 0, "--since 1m": 0, "--since 2001-01-01T00:00:00Z": 3,
			"--instance 1 --follow": 3,
		} {
			args := strings.Fields("events --state-dir " + stateDir + " " + line)
			code, stdout, stderr := palisade(t, args...)
			if wantIn(t, stdout); code != 0 || strings.Count(stdout, "\n") != count || (count == 0) != (stderr != "") {
				t.Errorf("%s exits %d with %q and %q", line, code, stdout, stderr)
			}
			if _, stdout, _ = palisade(t, append(args, "-o", "json")...); len(ocsftest.Read(t, []byte(stdout))) != count {
				t.Errorf("%s -o json gives %s", line, stdout)
			}
		}
		stop()
	}
	if code, _, stderr := palisade(t, "events", "--state-dir", t.TempDir()); code != 1 || !strings.Contains(stderr, "--state-dir") {
		t.Errorf("with no spool, exit %d with %q", code, stderr)
	}
}

func TestSummaryFitsOneScreen(t *testing.T) {
	agent, _ := fakeAgent(t, nil, nil)
	agent.Store(t, started("1"), deniedLookup("1", "earlier.test"), started("2"), deniedLookup("1", "earlier.test"))
	for i := range 200 {
		agent.Store(t, deniedLookup("2", fmt.Sprint("n", i, ".test")), deniedLookup("2", "pypi.test.cluster.local"), deniedLookup("2", "pypi.test"),
			deniedWrite("2", fmt.Sprint("/opt/venv/", i)), deniedWrite("2", fmt.Sprint("/\x1b", i, strings.Repeat("x", 4000))),
			stored("2", 0, &api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: api.FindingKind_FINDING_KIND_BREACH, Detail: fmt.Sprint("\r", i)}}}),
			stored("2", 0, &api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: api.FindingKind_FINDING_KIND_LOSS, Lost: 2}}}))
	}
	code, stdout, stderr := palisade(t, "events", "job", "--denied", "--summary", "--state-dir", agent.StateDir)
	if code != 0 || strings.Count(stdout, "\n") > 42 || len(stdout) > 5000 || strings.Contains(stdout, "earlier.test") {
		t.Errorf("exit %d with %s%s", code, stdout, stderr)
	}
	t.Log(stdout)
	wantIn(t, stdout, "denied lookup pypi.test, 200 times", `egress: {allow: [{host: "pypi.test", ports: [443]}]}`, "palisade grant job --host pypi.test --port 443",
		"write /opt/venv/0 and 199 more by pip", `files: {write: ["/opt/venv/*"]}`, "-o json lists them", `breach: \r199`,
		"(cluster.local), left out: 200", "may have been denials: 400", "--instance 1")
}

func TestAnAdvisedGrantAllowsWhatWasDenied(t *testing.T) {
	p, err := policies.Load(writePolicy(t, ""))
	if err != nil {
		t.Fatal(err)
	}
	flow := func(reason api.Reason, name, address string, protocol, port uint32) *api.Event {
		return stored("1", reason, &api.Event{Body: &api.Event_Connection{Connection: &api.Connection{
			Protocol: protocol, Destination: &api.Endpoint{Hostname: []byte(name), Ip: netip.MustParseAddr(address).AsSlice(), Port: port},
		}}})
	}
	for question, event := range map[string]*api.Event{
		"pypi.test:443":                   deniedLookup("1", "pypi.test"),
		"db.test:5432":                    flow(api.Reason_REASON_PRIVATE_ADDRESS, "db.test", "10.0.0.1", 6, 5432),
		"[2001:db8::1]:99 --protocol udp": flow(api.Reason_REASON_NO_RULE, "", "2001:db8::1", 17, 99),
		"10.0.0.1 --protocol icmp":        flow(api.Reason_REASON_PRIVATE_ADDRESS, "", "10.0.0.1", 1, 0),
	} {
		agent, _ := fakeAgent(t, nil, nil)
		agent.Store(t, event)
		var report summary.Report
		_, stdout, _ := palisade(t, "events", "--summary", "-o", "json", "--state-dir", agent.StateDir)
		if err := json.Unmarshal([]byte(stdout), &report); err != nil || len(report.Denials) != 1 {
			t.Fatalf("%v in %s", err, stdout)
		}
		words, err := exec.Command("sh", "-c", `palisade() { printf '%s\n' "$@"; }; `+report.Denials[0].Grant).Output()
		if code, _, stderr := palisade(t, strings.Split(strings.TrimSpace(string(words)), "\n")...); err != nil || code != 0 {
			t.Fatalf("%q exits %d with %q, %v", words, code, stderr, err)
		}
		request, ok := agent.Calls()[1].Request.(*api.GrantRequest)
		if !ok {
			t.Fatalf("the agent got %v", agent.Calls())
		}
		request.Grant.Id = "g1"
		for expect, grants := range map[string][]*api.Grant{"deny": nil, "allow": {request.Grant}} {
			fakeAgent(t, &api.InspectResponse{Policy: p.Save(), Sandbox: &api.SandboxStatus{Grants: grants}}, nil)
			if code, stdout, stderr := palisade(t, strings.Fields("policy explain job --expect "+expect+" --connect "+question)...); code != 0 {
				t.Errorf("with %v, exit %d with %s%s", grants, code, stdout, stderr)
			}
		}
	}
}
