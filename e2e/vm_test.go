package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
	"github.com/palisade-sandbox/palisade/vmm"
)

func TestVMEnforcement(t *testing.T) {
	t.Parallel()
	for _, series := range []string{"6.1", "6.12"} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			kernel := harness.Kernel(t, series)
			result := scenario.Enforcement(t, harness.VM, "--kernel", kernel)
			claimed(t, result, "wget", scenario.Allowed, scenario.WrongPort, scenario.Denied)
			class := "microvm"
			if vmm.ProbeKVM(t.Context(), kernel) != nil {
				class = "emulated-vm"
			}
			if manifest := result.Manifest(); manifest.Boundary != class || !strings.HasPrefix(manifest.Kernel, series+".") {
				t.Errorf("want %s with Linux %s, got %+v", class, series, manifest)
			}
			result.Controls("host", "unavailable", "vmm-confinement")
		})
	}
}

func TestVMAudit(t *testing.T) {
	t.Parallel()
	scenario.Audit(t, harness.VM)
}

func TestRootfs(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"directory", "image"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			busyBox := harness.BusyBox(t)
			root := harness.Tree(t, map[string]string{
				"opt/sh": busyBox, "etc/marker": "original\n", "etc/sealed": "SECRET\n",
				"etc/passwd": "root:x:0:0::/root:/opt/sh\nagent:x:1000:1001::/tmp:/opt/sh\n",
			})
			watched := filepath.Join(root, "etc/marker")
			harness.Must(t, os.Chown(watched, 1000, 1001))
			if kind == "image" {
				watched = filepath.Join(t.TempDir(), "root.ext4")
				if output, err := exec.Command("mke2fs", "-q", "-t", "ext4", "-d", root, watched, "16M").CombinedOutput(); err != nil {
					t.Fatalf("mke2fs: %v: %s", err, output)
				}
				root = watched
			}
			before, err := os.ReadFile(watched)
			harness.Must(t, err)

			result := harness.New(t).Run(harness.Spec{
				Boundary: harness.VM,
				Policy:   harness.Header + "risk: medium\nfiles: {deny: [/etc/sealed]}\n",
				Flags:    []string{"--rootfs", root, "--user", "agent", "--cpus", "2", "--memory", "384"},
				Command: []string{"/opt/sh", "-c", `cat /etc/marker; echo changed > /etc/marker; cat /etc/marker /etc/sealed
					echo "$(id -u):$(id -g) on $(nproc)"; awk '/MemTotal/ { print ($2 < 384 * 1024 ? "small" : "large") }' /proc/meminfo`},
			}).Finished(0)
			if want := "original\nchanged\n1000:1001 on 2\nsmall\n"; result.Stdout != want {
				t.Errorf("want %q, got %s", want, result)
			}
			if user := result.Event("file.denied", "/etc/sealed").Actor.Process.User; user.UID != "1000" || user.Name != "agent" {
				t.Errorf("the denial's user is %+v, want the one from the root's passwd", user)
			}
			if after, err := os.ReadFile(watched); err != nil || !bytes.Equal(before, after) {
				t.Errorf("the workload changed %s (%v)", watched, err)
			}
		})
	}
}

func TestForbiddenEntryPointNeverRuns(t *testing.T) {
	t.Parallel()
	workspace := harness.Tree(t, map[string]string{"echo": harness.BusyBox(t)})
	result := harness.New(t).Run(harness.Spec{
		Boundary: harness.VM,
		Policy:   harness.Header + "exec: {kill: [/workspace/**]}\n",
		Flags:    []string{"--workspace", workspace},
		Command:  []string{"/workspace/echo", "it ran", "--token", "t0k3n"},
	}).Finished(137)
	killed := result.Event("exec.killed", "/workspace/echo")
	siem.Detects(t, "process-killed", killed)
	if want := "/workspace/echo it ran --token [redacted:secret]"; killed.Process.CmdLine != want {
		t.Errorf("want %s in %s", want, killed)
	}
	if result.Stdout != "" {
		t.Errorf("got %s", result)
	}
}

// withoutLSM returns an environment in which guests boot with BPF LSM switched off.
func withoutLSM(t *testing.T) []string {
	name := "qemu-system-" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	qemu, err := exec.LookPath(name)
	harness.Must(t, err)
	dir := harness.Tree(t, map[string]string{name: fmt.Sprintf(`#!/bin/sh
for argument; do
	shift
	[ "$previous" = -append ] && argument=$(echo "$argument" | sed 's/lsm=[^ ]*/lsm=capability/')
	set -- "$@" "$argument"
	previous=$argument
done
exec %q "$@"
`, qemu)})
	return []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
}

func TestGuestWithoutLSM(t *testing.T) {
	t.Parallel()
	spec := harness.Spec{Boundary: harness.VM, Env: withoutLSM(t)}
	scenario.EgressOnly(t, spec).Controls("guest", "unavailable", "files", "exec", "syscalls", "trace", "self-protection")

	spec.Policy, spec.Script = harness.Header+"files: {deny: [/etc/**]}\n", "echo it ran"
	harness.New(t).Run(spec).Refused("the guest's kernel can't enforce files", "policy.yaml:3", "LSM", "--kernel")
}

// vmmOf waits for the run's VMM, and returns its process ID.
func vmmOf(rig *harness.Rig, run *harness.Run) (found int) {
	run.Until("a VMM", func() bool {
		for pid, name := range rig.Processes() {
			if strings.HasPrefix(name, "qemu") {
				found = pid
			}
		}
		return found != 0
	})
	return found
}

func TestInterruptDuringBoot(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	run := rig.Start(harness.Spec{Boundary: harness.VM, Script: "echo it ran"})
	// A stopped VMM keeps the boot from ending first.
	harness.Must(t, syscall.Kill(vmmOf(rig, run), syscall.SIGSTOP))
	run.Signal(syscall.SIGINT)
	if result := run.Wait(); result.Code != 130 || result.Stdout != "" || len(result.Events) != 0 {
		t.Errorf("got %s", result)
	}
}

func TestUnreportedTrafficAndALostGuestAreFindings(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	run := rig.Start(smuggler(t, rig))
	run.Until("the finding", func() bool {
		events, _ := os.ReadFile(run.EventsFile) // it may not be there yet
		return strings.Contains(string(events), "never reported")
	})
	harness.Must(t, syscall.Kill(vmmOf(rig, run), syscall.SIGKILL))
	result := run.Wait().Bracketed(125)
	siem.Detects(t, "guest-sensor-lost", result.Event("finding.guest_stream", ""))
	siem.Detects(t, "unreported-traffic", result.Event("finding.unreported_traffic", ""))
	result.Said("lost the sandbox's init")
	onlyTheSYNIsUnreported(t, result)
}

func TestStalledReaderCostsCountedLoss(t *testing.T) {
	t.Parallel()
	const calls = 10_000
	fifo := filepath.Join(t.TempDir(), "events")
	harness.Must(t, syscall.Mkfifo(fifo, 0o600))
	reader, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	harness.Must(t, err)
	defer reader.Close()
	config := filepath.Join(harness.Tree(t, map[string]string{"agent.yaml": "spool: {maxBytes: 256KiB}\n"}), "agent.yaml")
	rig := harness.New(t)
	run := rig.Start(harness.Spec{
		Boundary: harness.VM, NoEventsFile: true, Flags: []string{"--events", fifo, "--config", config},
		Policy: harness.Header + "trace: {syscalls: [write]}\n",
		Script: fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=1 count=%d 2>/dev/null; echo flooded", calls),
	})
	run.Await("flooded")
	run.Until("the VM to go, which leaves only run", func() bool { return len(rig.Processes()) == 1 })
	lines, err := io.ReadAll(reader)
	harness.Must(t, err)
	result := run.Wait()
	result.Events = ocsftest.Read(t, lines)
	// The sequence has gaps, but not at its ends.
	if last := len(result.Events) - 1; result.Code != 0 || result.Events[0].Metadata.EventCode != "sandbox.started" || result.Events[last].Metadata.EventCode != "sandbox.ended" {
		t.Fatalf("got exit code %d, and events from %s to %s", result.Code, result.Events[0], result.Events[last])
	}

	var traced, lost uint64
	for _, event := range result.Events {
		lost += event.Unmapped.Lost
		if event.Metadata.EventCode == "syscall.traced" {
			traced += max(event.Count, 1)
		}
	}
	// The shell adds a few writes, and a few events of other kinds may be among the lost.
	if total := result.Event("sandbox.ended", "").Unmapped.Totals.Lost; lost == 0 || lost != total || traced+lost < calls || traced+lost > calls+20 {
		t.Errorf("of %d calls, %d were delivered and %d reported lost; the total says %d", calls, traced, lost, total)
	}
}
