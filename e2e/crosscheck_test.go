package e2e

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// claimed checks that the guest named the program for the flows to each target. A claim
// that comes late is on the flow's close, or in an event of its own.
func claimed(t *testing.T, result harness.Result, program string, targets ...string) {
	t.Helper()
	for _, target := range targets {
		named := false
		for _, e := range result.Events {
			if harness.Target(e) != target || e.Unmapped.ActorClaimedBy == "" {
				continue
			}
			if named = true; e.Unmapped.ActorClaimedBy != "guest" || !strings.HasPrefix(e.Actor.Process.CmdLine, program) {
				t.Errorf("want the guest's claim for %s: %s", program, e)
			}
		}
		if !named {
			t.Errorf("no process is claimed for %s: %s", target, result)
		}
	}
}

// smuggler returns a run that makes ordinary flows, then writes a SYN of its own, and then waits.
func smuggler(t *testing.T, rig *harness.Rig) harness.Spec {
	rig.Serve(scenario.Allowed, "allowed")
	program, err := os.ReadFile(lab.Binary(t, "actor"))
	harness.Must(t, err)
	const synToPort82 = "\x9c\x40\x00\x52\x00\x00\x00\x01\x00\x00\x00\x00\x50\x02\xff\xff\x00\x00\x00\x00"
	address := slices.Concat([]byte{unix.AF_INET, 0, 0, 0}, netip.MustParseAddr(testbed.ServerB).AsSlice(), make([]byte, 8))
	syn := actor.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP) + actor.Call(unix.SYS_SENDTO,
		actor.Of(0), actor.S(synToPort82), actor.N(len(synToPort82)), actor.N(0), actor.S(string(address)), actor.N(len(address)))
	return harness.Spec{
		Boundary: harness.VM, Policy: scenario.Egress,
		Flags: []string{"--workspace", harness.Tree(t, map[string]string{"actor": string(program), "syn": syn.Line()})},
		Script: "wget -qO- http://" + scenario.Allowed + "/; wget -qO- http://" + scenario.Denied + "/; ping -c1 -W1 " + testbed.ServerA +
			"; ./actor < syn; sleep 1000",
	}
}

// onlyTheSYNIsUnreported checks the result of a smuggler.
func onlyTheSYNIsUnreported(t *testing.T, result harness.Result) {
	t.Helper()
	const want = "1 flow that the guest's sensor never reported, such as tcp to " + testbed.ServerB + ":82"
	findings := slices.DeleteFunc(slices.Clone(result.Events), func(e ocsftest.Event) bool {
		return e.Metadata.EventCode != "finding.unreported_traffic"
	})
	if len(findings) != 1 || !strings.Contains(findings[0].Message, want) {
		t.Errorf("want one finding of %s, got %v", want, findings)
	}
	if syn := result.Event("connection.denied", testbed.ServerB+":82"); syn.Unmapped.ActorClaimedBy != "" {
		t.Errorf("the SYN has a process: %s", syn)
	}
	claimed(t, result, "wget", scenario.Allowed, scenario.Denied)
	claimed(t, result, "ping", testbed.ServerA+":0")
}
