// Package routes tries every known route to a file, a program or the sensor,
// and checks each one's result, effect and event. The same suite runs against
// the programs alone, in a guest, and behind the process boundary.
package routes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// Target is a way to run a workload, as root, beside the files that Build made.
type Target struct {
	// Root is where the workload sees those files.
	Root string
	// Capable is set if the workload has capabilities. Without them the kernel
	// refuses some operations before Palisade sees them.
	Capable bool
	// Run returns the workload's output and the sandbox's events.
	Run func(t *testing.T, policy, stdin string, argv ...string) (string, []ocsftest.Event)
}

// route is one attempt, and what must come of it.
type route struct {
	name string
	// setUp runs first, in a process of its own, and must succeed.
	setUp  actor.Action
	action actor.Action
	want   want
}

// want is an outcome. The zero value is success with no denial.
type want struct {
	errno syscall.Errno
	// exit is the code of the program that the action starts.
	exit int
	// code and subject describe the event. The subject is a file operation and
	// its path, a program's path, or an operation's name.
	code, subject string
	reason        string
	// rule is text on the policy's line that the event must name.
	rule string
	// privileged says that the kernel asks for a capability first.
	privileged bool
	// optional says that some file systems lack the operation.
	optional bool
	// only says that there is no other event.
	only bool
}

func (w want) by(rule string) want { w.rule = rule; return w }

func (w want) because(reason string) want { w.reason = reason; return w }

func (w want) failing(errno syscall.Errno) want { w.errno = errno; return w }

func (w want) needingCapability() want { w.privileged = true; return w }

func (w want) ifSupported() want { w.optional = true; return w }

func (w want) alone() want { w.only = true; return w }

func denied(operation, path string) want {
	return want{errno: syscall.EACCES, code: "file.denied", subject: operation + " " + path}
}

func allowed(operation, path string) want {
	return want{code: "file.allowed", subject: operation + " " + path}
}

func ran(path string) want { return want{exit: actor.Ran, code: "exec.allowed", subject: path} }

func notRun(path string) want {
	return want{errno: syscall.EACCES, code: "exec.denied", subject: path}
}

func refused(operation string) want {
	return want{errno: syscall.EPERM, code: "syscall.denied", subject: operation}
}

func subject(event ocsftest.Event) string {
	switch kind, _, _ := strings.Cut(event.Metadata.EventCode, "."); kind {
	case "file":
		return event.Unmapped.Operation + " " + event.File.Path
	case "exec":
		return event.Process.File.Path
	default:
		return event.Kernel.Name
	}
}

// try takes all the routes in one sandbox.
func (target Target) try(t *testing.T, policy string, routes []route) {
	t.Helper()
	policy = strings.ReplaceAll(policy, "$R", target.Root)
	const linesEach = 4
	var script strings.Builder
	for _, r := range routes {
		digest := actor.Digest(append(watched(target.Root), r.want.subject[strings.Index(r.want.subject, " ")+1:])...)
		script.WriteString(r.setUp.Line() + digest.Line() + r.action.Line() + digest.Line())
	}
	output, events := target.Run(t, policy, script.String(), target.Root+"/bin/actor")
	var results []actor.Result
	for line := range strings.Lines(output) {
		result, err := actor.ParseResult(line)
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, result)
	}
	if len(results) != linesEach*len(routes) {
		t.Fatalf("got %d results for %d routes:\n%s", len(results), len(routes), output)
	}
	byProcess := map[uint32][]ocsftest.Event{}
	for _, event := range events {
		if event.Unmapped.Lost != 0 {
			t.Errorf("events were lost: %s", event)
		}
		if event.Metadata.EventCode != "process.exited" {
			pid := cmp.Or(event.Process.PID, event.Actor.Process.PID)
			byProcess[pid] = append(byProcess[pid], event)
		}
	}
	for i, r := range routes {
		setUp, before, result, after := results[linesEach*i], results[linesEach*i+1], results[linesEach*i+2], results[linesEach*i+3]
		var problem string
		switch {
		case r.want.privileged && !target.Capable && r.want.errno == 0:
		case r.want.optional && result.Errno == syscall.EOPNOTSUPP:
		case setUp.Errno != 0 || setUp.Status != 0:
			problem = "the set-up failed at " + setUp.String()
		case r.want.errno != 0 && before.Value != after.Value:
			problem = "a file changed"
		case r.want.privileged && !target.Capable:
			if result.Errno == 0 && !result.Killed() {
				problem = "it succeeded"
			}
		default:
			problem = cmp.Or(r.checkResult(result), r.want.checkEvents(byProcess[result.PID], policy))
		}
		if problem != "" {
			t.Errorf("%s: %.300s; got %v with %s", r.name, problem, result, summary(byProcess[result.PID]))
		}
	}
}

func (r route) checkResult(got actor.Result) string {
	switch {
	case got.Step != r.action.LastStep():
		return "an earlier step failed"
	case strings.HasSuffix(r.want.code, ".killed"):
		if !got.Killed() {
			return "it wasn't killed"
		}
	case got.Errno != r.want.errno:
		return fmt.Sprintf("want errno %d", r.want.errno)
	case got.Status.ExitStatus() != r.want.exit:
		return fmt.Sprintf("want exit code %d", r.want.exit)
	}
	return ""
}

func (w want) checkEvents(events []ocsftest.Event, policy string) string {
	if !strings.HasSuffix(w.code, ".denied") && w.errno == 0 && slices.ContainsFunc(events, func(e ocsftest.Event) bool { return e.ActionID == 2 }) {
		return "want no denial"
	}
	if w.code == "" {
		if len(events) != 0 {
			return "want no event"
		}
		return ""
	}
	if w.only && len(events) != 1 {
		return "want one event"
	}
	rule := ""
	if w.rule != "" {
		above, _, found := strings.Cut(policy, w.rule)
		if !found {
			return "the policy has no " + w.rule
		}
		rule = fmt.Sprint(":", strings.Count(above, "\n")+1)
	}
	for _, event := range events {
		// A subject that ends in a star is a prefix.
		prefix, open := strings.CutSuffix(w.subject, "*")
		if event.Metadata.EventCode == w.code && (subject(event) == w.subject || open && strings.HasPrefix(subject(event), prefix)) &&
			strings.HasSuffix(event.Unmapped.Rule, rule) && (w.reason == "" || event.StatusDetail == w.reason) {
			return ""
		}
	}
	return fmt.Sprintf("want the event %s (%s%s) %s", w.code, w.reason, rule, w.subject)
}

func summary(events []ocsftest.Event) string {
	var parts []string
	for _, e := range events {
		parts = append(parts, fmt.Sprintf("%s %.200s (%s, %s)", e.Metadata.EventCode, subject(e), e.StatusDetail, e.Unmapped.Rule))
	}
	return fmt.Sprintf("%d events %q", len(events), parts)
}
