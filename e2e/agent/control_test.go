package agent

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

func processLimit(t *testing.T, h *daemon.Host) {
	box := h.NewCgroup("limited")
	sh := h.Shell(box.Start, busyBox(t, "sh"))
	attach(t, h, box, "limits: {processes: 4}\nonBreach: alert\n")
	// fits reports whether so many processes can exist at once, the shell included.
	fits := func(processes int) bool {
		_, status := sh.Try(strings.Repeat("( ", processes-1) + ":" + strings.Repeat("; exit $? )", processes-1))
		return status == 0
	}
	expect := func(when string, limit int) {
		t.Helper()
		if !fits(limit) || fits(limit+1) {
			t.Errorf("%s, the limit is not %d", when, limit)
		}
	}
	breaches := func() int { return len(daemon.WithCode(lines(t, h, box.ID), "finding.breach")) }

	h.KillAgent()
	expect("with no agent", 4)
	h.StartAgent()
	h.Until("the breach", func() bool { return breaches() == 1 })

	h.Do("grant", box.ID, "--limit", "processes=6", "--for", "1h", "--reason", "a parallel build")
	expect("with a grant", 6)
	h.Until("the second breach", func() bool { return breaches() == 2 })

	// A grant that replaces it ends while no agent runs.
	_, err := h.Client.Grant(t.Context(), &api.GrantRequest{
		Id: box.ID, Grant: &api.Grant{Limit: "processes=5", Reason: "nearly done"}, Duration: durationpb.New(time.Second),
	})
	harness.Must(t, err)
	h.KillAgent()
	h.Until("the end of the grant", func() bool { return !fits(5) })
	expect("after the grant", 4)
	h.StartAgent()

	_, err = h.Client.Update(t.Context(), &api.UpdateRequest{Id: box.ID, Policy: inline("limits: {processes: 3}\n")})
	harness.Must(t, err)
	if !fits(3) {
		t.Error("the lower limit is too low")
	}
	sh.Send("( ( ( :; exit $? ); exit $? ); exit $? )")
	if code := sh.Wait(); code != -1 {
		t.Errorf("want the breach to stop the sandbox, got exit code %d", code)
	}
	awaitEnd(t, h, byID(box.ID))
	if events := lines(t, h, box.ID); events[len(events)-1].Unmapped.Cause != "stopped" || len(daemon.WithCode(events, "grant.expired")) != 1 {
		t.Errorf("want an expired grant and a stop: %s", events)
	}
}

// running reports whether a process exists and has not exited.
func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// A member that has left the cgroup, and lost its parent, is still confined, frozen and stopped. Its new neighbour is not.
func strays(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	box, elsewhere := h.NewCgroup("strays"), h.NewCgroup("elsewhere")
	attach(t, h, box, policy+"trace: {files: denied}\n")
	sh, neighbour := h.Shell(box.Start, busyBox(t, "sh")), h.Shell(elsewhere.Start, busyBox(t, "sh"))
	ticks := t.TempDir() + "/ticks"
	orphan := sh.Must(fmt.Sprintf("( while :; do echo >> %s; read -t 0.02 line < /dev/ptmx; done > /dev/null 2>&1 & echo $! )", ticks))
	move(t, orphan, elsewhere.Group)
	move(t, strconv.Itoa(sh.PID()), elsewhere.Group)
	sh.Denied("cat " + secret)
	size := func() int {
		content, _ := os.ReadFile(ticks) // it may not be there yet
		return len(content)
	}
	h.Until("a tick", func() bool { return size() > 0 })

	h.Do("freeze", box.ID)
	frozenAt := size()
	h.KillAgent()
	neighbour.Must("kill -CONT " + orphan + "; cat " + secret)
	h.StartAgent()
	if got := size(); got != frozenAt {
		t.Errorf("the frozen orphan ticked %d times", got-frozenAt)
	}
	h.Do("release", box.ID)
	h.Until("another tick", func() bool { return size() > frozenAt })
	sh.Denied("cat " + secret)

	h.Do("stop", box.ID)
	if running(orphan) || running(strconv.Itoa(sh.PID())) {
		t.Error("a member outlived the stop")
	}
	neighbour.Must("cat " + secret)
	awaitEnd(t, h, byID(box.ID))
	checkWhole(t, stored(t, h, &api.EventsRequest{Selector: byID(box.ID)}))
}

func detach(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	box := h.NewCgroup("detached")
	sh := h.Shell(box.Start, busyBox(t, "sh"))
	attach(t, h, box, policy+"limits: {processes: 2}\n")
	sh.Denied("cat " + secret)
	h.Do("freeze", box.ID)
	h.Do("detach", box.ID)

	sh.Must("cat " + secret + " | cat | cat")
	sh.Must(h.Binary + " ps")
	h.Shell(box.Start, busyBox(t, "sh")).Must("cat " + secret)
	events := stored(t, h, &api.EventsRequest{Selector: byID(box.ID)})
	checkWhole(t, events)
	if cause := events[len(events)-1].GetEnded().GetCause(); cause != api.EndCause_END_CAUSE_DETACHED {
		t.Errorf("it ended as %s", cause)
	}

	other, policy := secretPolicy(t)
	box.ID = "reattached"
	attach(t, h, box, policy)
	sh.Denied("cat " + other)
	sh.Must("cat " + secret + " | cat | cat")
}
