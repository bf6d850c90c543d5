package agent

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// versions is how many policies take turns. They allow the same, with their rules in different places.
const versions = 7

// The rules that deny something, in the order of their lines.
var denyRules = []string{"file", "exec", "lookup", "connection"}

// steadyPolicy has the first of denyRules on line 3+version, each after as many rules that match nothing.
func steadyPolicy(dir string, version int) string {
	var paths, hosts string
	for i := range version {
		paths += fmt.Sprintf("%s/none%d, ", dir, i)
		hosts += fmt.Sprintf("{host: none%d.test}, ", i)
	}
	return strings.Repeat("#\n", version) + fmt.Sprintf(`files: {deny: [%[2]s%[1]s/sealed/**]}
exec: {deny: [%[2]s%[1]s/open/banned]}
egress: {allow: [{host: web.test, ports: [7]}], deny: [%[3]s{host: "*.sealed.test"},
  {cidr: %[4]s/32}]}
`, dir, paths, hosts, testbed.ServerB)
}

// steady is a sandbox that keeps trying allowed and denied actions.
type steady struct {
	*daemon.Process
	input io.WriteCloser
	marks int
}

// round returns once it has tried each action again.
func (s *steady) round(t *testing.T) {
	t.Helper()
	s.marks++
	mark := fmt.Sprintf("<%d>", s.marks)
	_, err := fmt.Fprintln(s.input, mark)
	harness.Must(t, err)
	s.Await(mark)
}

func TestSurvival(t *testing.T) {
	h := daemon.New(t)
	leaks := serve(t, h)
	dir := harness.Tree(t, map[string]string{"open/file": "", "open/banned": harness.BusyBox(t), "sealed/first": ""})
	for version := range versions {
		h.WritePolicy(fmt.Sprint("v", version), steadyPolicy(dir, version))
	}
	h.StartAgent()
	box := h.NewSandbox("steady")
	box.Attach("v0").Succeeds()
	cmd := exec.Command(lab.Binary(t, "steady"), dir, testbed.ServerA, testbed.ServerB)
	input, err := cmd.StdinPipe()
	harness.Must(t, err)
	workload := &steady{Process: box.Start(cmd), input: input}
	workload.round(t)

	swaps := 0
	swap := func(c *client.Client) error {
		swaps++
		_, err := c.Update(t.Context(), &api.UpdateRequest{Id: box.ID, Policy: &api.PolicySource{Name: fmt.Sprint("v", swaps%versions)}})
		return err
	}
	random := rand.New(rand.NewPCG(1, 2))
	within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }

	h.Subtest(t, "Swaps", func(t *testing.T, h *daemon.Host) {
		for range lab.Count(50, 1000) {
			harness.Must(t, swap(h.Client))
		}
	})
	h.Subtest(t, "Kills", func(t *testing.T, h *daemon.Host) {
		impatient := client.New(h.Socket, client.WithPatience(0))
		startUp := time.Second
		for round := range lab.Count(6, 50) {
			// The agent dies in the middle of swaps, or idle.
			var swapping sync.WaitGroup
			if round%3 != 0 {
				swapping.Go(func() {
					for err := error(nil); err == nil; {
						err = swap(impatient)
					}
				})
			}
			time.Sleep(within(time.Second))
			h.KillAgent()
			swapping.Wait()
			workload.round(t)
			// Then another dies while it starts.
			h.LaunchAgent()
			time.Sleep(within(startUp))
			h.KillAgent()
			began := time.Now()
			h.StartAgent()
			startUp = time.Since(began)
		}
	})
	h.Subtest(t, "Upgrade", func(t *testing.T, h *daemon.Host) {
		before := loadedPrograms(t, h)
		h.KillAgent()
		h.Binary = lab.Binary(t, "palisade-variant")
		// The first attempt dies with some of its hooks attached.
		h.LaunchAgent()
		h.Until("hooks of both builds", func() bool { return len(hookPins(t, h)) > len(before) })
		h.KillAgent()
		workload.round(t)
		h.StartAgent()
		workload.round(t)
		harness.Must(t, swap(h.Client))
		workload.round(t)

		for name, tag := range loadedPrograms(t, h) {
			if tag == before[name] {
				t.Errorf("%s still has the old program", name)
			}
		}
		if starts := daemon.WithCode(ownLines(t, h), "agent.started"); !strings.Contains(starts[len(starts)-1].Message, "upgraded") {
			t.Errorf("the last start doesn't tell of the upgrade: %s", starts[len(starts)-1])
		}
	})

	harness.Must(t, input.Close())
	output := workload.Succeeds()
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "wrong") {
			t.Error(line)
		}
	}
	if files, err := os.ReadDir(dir + "/sealed"); len(files) != 1 || leaks.Load() != 0 {
		t.Errorf("the denied directory has %d files (%v), and %d denied packets arrived", len(files), err, leaks.Load())
	}
	var rounds int
	_, err = fmt.Sscanf(output[strings.LastIndex(output, "rounds"):], "rounds %d", &rounds)
	harness.Must(t, err)
	awaitEnd(t, h, byID(box.ID))
	events := stored(t, h, &api.EventsRequest{Selector: byID(box.ID)})
	t.Logf("%d rounds of actions, %d swaps, %d events", rounds, swaps, len(events))
	checkWhole(t, events)
	checkDenials(t, events, rounds)
}

// checkDenials checks that each denial is there once, and cites the rule of the policy that it names.
func checkDenials(t *testing.T, events []*api.Event, rounds int) {
	t.Helper()
	missing := map[string]bool{}
	for n := range rounds {
		for _, rule := range denyRules {
			if rule != "exec" || n%8 == 0 {
				missing[fmt.Sprint(rule, " ", n)] = true
			}
		}
	}
	complaints := 0
	for i, event := range events {
		var problem string
		if rule, round := denied(event); event.GetFinding() != nil {
			problem = "an unexpected finding"
		} else if rule != "" {
			name := event.GetSandbox().GetPolicyName()
			version, _ := strconv.Atoi(strings.TrimPrefix(name, "v"))
			want := fmt.Sprintf("%s.yaml:%d", name, 3+version+slices.Index(denyRules, rule))
			if !missing[rule+" "+round] || event.GetCount() > 1 {
				problem = "a denial too many"
			} else if !strings.HasSuffix(event.GetVerdict().GetRule(), want) {
				problem = "want the rule " + want
			}
			delete(missing, rule+" "+round)
		}
		if problem != "" {
			if complaints++; complaints <= 10 {
				t.Errorf("%s: %v", problem, event)
			}
		}
		if i%(len(events)/50+1) == 0 {
			ocsftest.Check(t, event)
		}
	}
	if len(missing) > 0 {
		t.Errorf("%d denials are missing: %.500s", len(missing), fmt.Sprint(slices.Sorted(maps.Keys(missing))))
	}
}

// denied returns which of denyRules should have caused an event, and in which round. It returns nothing for what isn't a denial.
func denied(event *api.Event) (rule, round string) {
	switch {
	case event.GetVerdict().GetAction() != api.Action_ACTION_DENY:
		return "", ""
	case event.GetFile() != nil:
		return "file", filepath.Base(string(event.GetFile().GetPath()))
	case event.GetExec() != nil:
		return "exec", string(bytes.Join(event.GetExec().GetArgv(), nil))
	case event.GetLookup() != nil:
		label, _, _ := strings.Cut(string(event.GetLookup().GetName()), ".")
		return "lookup", strings.TrimPrefix(label, "n")
	}
	return "connection", fmt.Sprint(int(event.GetConnection().GetDestination().GetPort()) - 1024)
}
