package fleet

import (
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

func TestGrantAndRevoke(t *testing.T) {
	w := start(t)
	w.WritePolicy("strict", allow(open)+"  deny: [{cidr: "+server+"/32, ports: [7003]}]\n")
	b, other := w.attach("job", "strict"), w.attach("other", "strict")
	grant := w.done("grant", "job", "--cidr", server+"/32", "--port", "7002-7003", "--for", "1h", "--reason", "migration")
	holds(t, grant.Stderr(), "deny")
	w.isBy(w.only("grant.given"), grant, "migration")
	b.reaches(open, second)
	other.reaches(open)
	kept, granted := b.connect(open), b.connect(second)
	w.Do("policy", "explain", "job", "--connect", address(second), "--expect", "allow")
	w.Palisade("policy", "explain", "other", "--connect", address(second), "--expect", "allow").Fails()

	w.Do("update", "job", "--policy", "base")
	w.KillAgent()
	w.StartAgent()
	granted.goesOn()
	holds(t, w.Do("inspect", "job"), "g1", "migration")
	w.Palisade("revoke", "job", "g2").Fails("g2")
	w.Palisade("grant", "job", "--cidr", "nonsense", "--port", "1", "--for", "1h", "--reason", "typo").Fails("nonsense")
	w.Palisade("grant", "job", "--limit", "denials=9", "--for", "1h", "--reason", "none set").Fails("no limits.denials")
	revoke := w.done("revoke", "job", "g1", "--reason", "finished")
	w.isBy(w.only("grant.revoked"), revoke, "finished")
	granted.hasEnded()
	kept.goesOn()
	b.reaches(open)
	for _, event := range daemon.WithCode(w.Events("job"), "connection.opened") {
		if (event.DstEndpoint.Port == second) != (event.Unmapped.Rule == "grant:g1") {
			t.Errorf("the wrong rule in %s", event)
		}
	}
}

func TestAGrantExpiresWithNoAgent(t *testing.T) {
	w := start(t)
	b := w.attach("job", "base")
	w.Do("grant", "job", "--host", "files.pkg.test", "--port", "7003", "--for", "1h", "--reason", "download")
	kept := b.connect(open)
	granted := b.connectBriefly()
	w.Until("the grant's end", func() bool { return b.refused(second) })
	granted.hasEnded()
	kept.goesOn()
	harness.Must(t, b.lookUp("files.pkg.test"))
	b.reaches(open, third)

	w.StartAgent()
	holds(t, w.AwaitEvent("grant.expired", "job").Unmapped.Reason, "brief")
	if grants := b.status().GetGrants(); len(grants) != 1 || grants[0].GetHost() != "files.pkg.test" {
		t.Errorf("want only the long grant, got %v", grants)
	}
	b.reaches(open, third)
}

// connectBriefly returns a flow that a short grant allowed after the agent was
// killed. On a machine that is too busy for that, it tries a longer one.
func (b *box) connectBriefly() flow {
	w := b.world
	for lasts := 2 * time.Second; lasts < daemon.Patience; lasts *= 2 {
		w.Do("grant", b.ID, "--cidr", server+"/32", "--port", "7002", "--for", lasts.String(), "--reason", "brief")
		w.KillAgent()
		if conn, err := b.dial("tcp", address(second)); err == nil {
			w.t.Cleanup(func() { conn.Close() })
			return flow{conn, b}
		}
		w.StartAgent()
	}
	w.t.Fatal("no grant held with the agent dead")
	return flow{}
}
