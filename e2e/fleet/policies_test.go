package fleet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func TestUpdateEndsTheFlowsOfARemovedRuleAndNoOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("wide", allow(open, second)+allowNames)
	w.StartAgent()
	b, other := w.attach("job", "wide", "phase=build", "draft=yes"), w.attach("other", "wide")
	harness.Must(t, b.lookUp("a.good.test"))
	kept, byAddress, byName, neighbour := b.connect(open), b.connect(second), b.connect(third), other.connect(second)

	w.Palisade("update", "job", "--policy", "missing", "--label", "phase=lost").Fails("missing")
	b.reaches(open, second, third)
	verb := w.done("update", "job", "--policy", "base", "--label", "phase=test", "--remove-label", "draft", "--reason", "built")
	byAddress.hasEnded()
	byName.hasEnded()
	kept.goesOn()
	neighbour.goesOn()
	b.reaches(open)
	if err := b.lookUp("a.good.test"); !errors.Is(err, errNoSuchName) {
		t.Errorf("the lookup: %v", err)
	}
	w.isBy(w.only("sandbox.updated"), verb, "built")
	for _, event := range w.Events("job", "--denied") {
		if equal(t, "labels", event.Metadata.Labels, "phase=test"); event.Policy.Name != "base" {
			t.Errorf("the wrong policy in %s", event)
		}
	}
}

func TestReloadOnChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	file := w.WritePolicy("parent", allow(open, second))
	w.WritePolicy("child", "extends: [parent]\n")
	w.StartAgent()
	follower, heir, fixed := w.attach("follower", "parent"), w.attach("heir", "child"), w.attach("fixed", file)
	kept, removed := heir.connect(open), heir.connect(second)
	become := func(ports ...int) {
		t.Helper()
		for _, b := range []*box{follower, heir} {
			w.Until("the new policy", func() bool { return !b.refused(ports[len(ports)-1]) })
			b.reaches(ports...)
		}
		fixed.reaches(open, second)
		kept.goesOn()
	}
	w.WritePolicy("parent", allow(open, third))
	become(open, third)
	removed.hasEnded()

	w.WritePolicy("parent", "egres: {}\n")
	w.Agent().Await("parent.yaml:3")
	holds(t, w.AwaitEvent("finding.policy_rejected", "heir").Message, "parent.yaml:3")
	holds(t, w.Do("inspect", "heir"), "parent.yaml:3")
	holds(t, w.Do("ps", "heir"), "stale")
	become(open, third)
	late := w.newBox("late")
	attach := late.Attach("child")
	attach.Succeeds()
	holds(t, attach.Stderr(), "last good version")
	late.reaches(open, third)

	// The last good version outlasts the agent, and the file.
	w.KillAgent()
	w.StartAgent()
	become(open, third)
	holds(t, w.Do("ps", "heir"), "stale")
	w.KillAgent()
	harness.Must(t, os.Remove(file))
	w.StartAgent()
	become(open, third)

	w.KillAgent()
	w.WritePolicy("parent", allow(open, second))
	w.StartAgent()
	heir.reaches(open, second)
	become(open, second)
	if problem := heir.status().GetPolicyError(); problem != "" {
		t.Errorf("still stale: %s", problem)
	}
}

func TestReloadOfAConfigMap(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	in := func(name string) string { return filepath.Join(w.PolicyDir, name) }
	// Each version renames the parent, so a mixture of two would be an error.
	publish := func(version, port int) {
		dir, parent := fmt.Sprint("..v", version), fmt.Sprint("parent-", version)
		harness.Must(t, errors.Join(os.Mkdir(in(dir), 0o755),
			os.WriteFile(in(dir+"/parent.yaml"), []byte(daemon.PolicyText(parent, allow(open, port))), 0o644),
			os.WriteFile(in(dir+"/child.yaml"), []byte(daemon.PolicyText("child", "extends: ["+parent+"]\n")), 0o644),
			os.Symlink(dir, in("..data_tmp")), os.Rename(in("..data_tmp"), in("..data")),
			os.RemoveAll(in(fmt.Sprint("..v", version-1)))))
	}
	publish(0, second)
	harness.Must(t, errors.Join(os.Symlink("..data/parent.yaml", in("parent.yaml")), os.Symlink("..data/child.yaml", in("child.yaml"))))
	w.StartAgent()
	b := w.attach("job", "child")
	kept := b.connect(open)
	for i, port := range []int{third, second, third} {
		publish(i+1, port)
		w.Until("the new policy", func() bool { kept.goesOn(); return !b.refused(port) })
		b.reaches(open, port)
	}
	if rejected := daemon.WithCode(w.Events("job"), "finding.policy_rejected"); len(rejected) > 0 {
		t.Errorf("two versions were mixed: %s", rejected)
	}
}

func TestReloadOnSIGHUP(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// No watch tells of a change that is made through another name.
	alias := filepath.Join(filepath.Dir(w.PolicyDir), "alias")
	harness.Must(t, os.Link(filepath.Join(w.PolicyDir, "base.yaml"), alias))
	w.StartAgent()
	b := w.attach("job", "base")
	// The slow poll may get there first.
	w.Until("a reload for SIGHUP", func() bool {
		port := second
		if !b.refused(second) {
			port = third
		}
		harness.Must(t, os.WriteFile(alias, []byte(daemon.PolicyText("base", allow(open, port))), 0o644))
		w.Agent().Signal(syscall.SIGHUP)
		w.Until("the new policy", func() bool { return !b.refused(port) })
		b.reaches(open, port)
		return slices.ContainsFunc(w.Events("job"), func(e ocsftest.Event) bool { return e.Unmapped.Reason == "SIGHUP" })
	})
}
