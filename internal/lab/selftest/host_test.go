// Package selftest checks, from inside, that a lab host is what it claims to be.
package selftest

import (
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.WithBinaries("greet"), lab.WithKernelArgs("preempt=none"), lab.WithModules("dummy"))
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

func TestKernel(t *testing.T) {
	if lsms := read(t, "/sys/kernel/security/lsm"); !slices.Contains(strings.Split(lsms, ","), "bpf") {
		t.Errorf("the active LSMs are %s", lsms)
	}
	if groups, err := os.ReadDir("/sys/kernel/iommu_groups"); len(groups) == 0 {
		t.Errorf("no IOMMU groups: %v", err)
	}
	if n := runtime.NumCPU(); n != 2 {
		t.Errorf("%d CPUs, want 2", n)
	}
}

func TestFilesystems(t *testing.T) {
	for path, want := range map[string]int64{
		".":                    unix.OVERLAYFS_SUPER_MAGIC,
		t.TempDir():            unix.TMPFS_MAGIC,
		lab.Binary(t, "greet"): unix.TMPFS_MAGIC,
		"/sys/fs/cgroup":       unix.CGROUP2_SUPER_MAGIC,
		"/sys/fs/bpf":          unix.BPF_FS_MAGIC,
		"/sys/kernel/tracing":  unix.TRACEFS_MAGIC,
	} {
		var fs unix.Statfs_t
		if err := unix.Statfs(path, &fs); err != nil || fs.Type != want {
			t.Errorf("%s has type %#x (%v), want %#x", path, fs.Type, err, want)
		}
	}
}

func TestModules(t *testing.T) {
	if state := read(t, "/sys/module/dummy/initstate"); state != "live" {
		t.Errorf("the module that was asked for is %s", state)
	}
	tun, err := os.Open("/dev/net/tun")
	if err != nil {
		t.Fatalf("a module did not load on demand: %v", err)
	}
	tun.Close()
}

func TestOnlyLoopbackIsUp(t *testing.T) {
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s has flags %v", link.Name, link.Flags)
		}
	}
}

func TestPrograms(t *testing.T) {
	out, err := exec.Command("sh", "-c", `"$0" >/dev/stdout`, lab.Binary(t, "greet")).CombinedOutput()
	if err != nil || string(out) != "hello\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestPreempt(t *testing.T) {
	const file = "/sys/kernel/debug/sched/preempt"
	t.Run("full", func(t *testing.T) {
		lab.Preempt(t, "full")
		if got := read(t, file); !strings.Contains(got, "(full)") {
			t.Errorf("during the test: %s", got)
		}
	})
	if got := read(t, file); !strings.Contains(got, "(none)") {
		t.Errorf("after the test: %s", got)
	}
}
