package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// Which half of this test runs depends on the machine. Package host always has BPF LSM.
func TestProcessGetsWhatThisKernelOffers(t *testing.T) {
	result := scenario.EgressOnly(t, harness.Spec{Boundary: harness.Process})
	if class := result.Manifest().Boundary; class != "process" {
		t.Errorf("the boundary is %s", class)
	}
	cause := enforcer.ProbeLSM()
	if cause == nil {
		result.Controls("host", "enforced", "self-protection")
		scenario.Enforcement(t, harness.Process)
		return
	}
	result.Controls("host", "unavailable", "files", "exec", "syscalls", "trace", "self-protection")
	rig := harness.New(t)
	for key, value := range map[string]string{
		"files": "{deny: [/etc/shadow]}", "exec": "{deny: [/opt/**]}", "syscalls": "{deny: [mount]}", "trace": "{files: all}",
	} {
		rig.Run(harness.Spec{Boundary: harness.Process, Policy: harness.Header + key + ": " + value + "\n", Script: "echo it ran"}).
			Refused("can't enforce "+key, "policy.yaml:3", cause.Error(), "--boundary vm")
	}
}

func TestUnenforcedKeysAreRefused(t *testing.T) {
	rig := harness.New(t)
	for key, line := range map[string]string{
		"credentials":   `credentials: [{name: model, url: "https://a.test", header: x-api-key, secret: key}]`,
		"limits.tokens": "limits: {tokens: 30}",
	} {
		for _, boundary := range []string{harness.VM, harness.Process} {
			rig.Run(harness.Spec{Boundary: boundary, Policy: harness.Header + line + "\n", Script: "echo it ran"}).
				Refused("can't enforce "+key+" (", "policy.yaml:3")
		}
	}
	rig.Run(harness.Spec{Boundary: harness.Process, Policy: harness.Header + "match: {team: a}\n", Script: "true"}).
		Finished(0).Said("match (", "has no effect")
}

func TestRiskAboveTheBoundary(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	spec := harness.Spec{Boundary: harness.Process, Policy: harness.Header + "risk: medium\n", Script: "echo it ran"}
	rig.Run(spec).Refused("risk medium", "(process) serves only low", "--accept-weaker-boundary")

	spec.Flags = []string{"--accept-weaker-boundary"}
	result := rig.Run(spec).Finished(0)
	result.Printed("it ran")
	if finding := result.Event("finding.weaker_boundary", ""); !strings.Contains(finding.Line, "risk medium") {
		t.Errorf("the finding doesn't give the risk: %s", finding)
	}
	rig.Run(harness.Spec{Boundary: harness.VM, Policy: harness.Header + "risk: high\n", Script: "echo it ran"}).
		Refused("risk high", "confined VMM")
}

func TestCommandsThatDoNotRun(t *testing.T) {
	rig := harness.New(t)
	rig.Run(harness.Spec{Boundary: harness.Process, Command: []string{"no-such-program"}}).Finished(127).Said("no-such-program")
	rig.Run(harness.Spec{Boundary: harness.Process, Command: []string{"/etc/passwd"}}).Finished(126).Said("/etc/passwd")
	rig.Run(harness.Spec{Boundary: harness.Process, Script: "kill -9 $$"}).Finished(137)
	for _, boundary := range []string{harness.VM, harness.Process} {
		result := rig.Run(harness.Spec{Boundary: boundary, Flags: []string{"--user", "no-such-user"}, Script: "echo it ran"}).Finished(125)
		result.Said("no-such-user")
		if result.Stdout != "" || len(result.Events) != 2 {
			t.Errorf("want only a start and an end, got %s", result)
		}
	}
	for _, flag := range []string{"--workspace", "--rootfs", "--kernel"} {
		rig.Run(harness.Spec{Boundary: harness.VM, Flags: []string{flag, "no-such-path"}, Script: "echo it ran"}).Refused("no-such-path")
	}
}

func TestEventDestinations(t *testing.T) {
	rig := harness.New(t)
	spec := harness.Spec{Boundary: harness.Process, NoEventsFile: true, Script: "wget -qO- http://" + scenario.Denied + "/ 2>/dev/null"}
	text := rig.Run(spec)
	if text.Code != 1 || text.Stdout != "" || strings.Count(text.Stderr, "\n") != 1 {
		t.Errorf("want one line on stderr, got %s", text)
	}
	text.Said("palisade: ", "denied", scenario.Denied)

	spec.Flags = []string{"--events", "-"}
	piped := rig.Run(spec)
	piped.Events = ocsftest.Read(t, []byte(piped.Stdout))
	piped.Finished(1).Event("connection.denied", scenario.Denied)

	old := filepath.Join(harness.Tree(t, map[string]string{"events": strings.Repeat("old\n", 10_000)}), "events")
	spec.Flags = []string{"--events", old, "--workspace", "no-such-path"}
	rig.Run(spec).Refused("no-such-path")
	if kept, err := os.ReadFile(old); string(kept) != strings.Repeat("old\n", 10_000) {
		t.Errorf("a refused run left %d bytes of the earlier events (%v)", len(kept), err)
	}
	spec.Flags = []string{"--events", old}
	run := rig.Start(spec)
	run.EventsFile = old
	run.Wait().Finished(1)
	if info, err := os.Stat(old); err != nil || info.Mode() != 0o600 {
		t.Errorf("a reused events file: %v, %v; want mode 0600", info, err)
	}

	spec.Flags, spec.Script = []string{"--events", "/dev/full"}, "sleep 1000"
	rig.Run(spec).Refused("events can't be written", "no space left")
	spec.Flags = []string{"--events", "no-such-directory/events"}
	rig.Run(spec).Refused("create the events file", "no-such-directory")
}

func TestClosedOutputEndsTheWorkload(t *testing.T) {
	onBothBoundaries(t, func(t *testing.T, boundary string) {
		reader, writer, err := os.Pipe()
		harness.Must(t, err)
		harness.Must(t, reader.Close())
		defer writer.Close()
		spec := harness.Spec{Boundary: boundary, Script: "exec yes", Adjust: func(cmd *exec.Cmd) { cmd.Stdout = writer }}
		harness.New(t).Run(spec).Finished(128 + int(syscall.SIGPIPE))
	})
}

// "ip netns exec" mounts a new /sys, which hides the cgroup mounts.
func TestWithoutCgroupMount(t *testing.T) {
	scenario.EgressOnly(t, harness.Spec{Boundary: harness.Process, Adjust: func(cmd *exec.Cmd) {
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
		cmd.Path = "/bin/sh"
		cmd.Args = append([]string{"sh", "-c", `umount -l /sys && mount -t sysfs sysfs /sys && exec "$@"`, "sh"}, cmd.Args...)
	}})
}
