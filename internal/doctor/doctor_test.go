package doctor

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

func TestMain(m *testing.M) { lab.Main(m, lab.WithDevices(), lab.WithBinaries("palisade-guest")) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inNamespace(t *testing.T, f func()) {
	t.Helper()
	ns, err := namespace.New()
	must(t, err)
	defer func() { must(t, ns.Close()) }()
	must(t, namespace.Do(ns, func() error { f(); return nil }))
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("/bin/sh", "-ec", "PATH=/usr/sbin:/usr/bin; "+script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func expect(t *testing.T, check Check, state State, detail string) {
	t.Helper()
	if check.State != state || !strings.Contains(check.Detail, detail) || state != OK && check.Remedy == "" {
		t.Errorf("got %+v, want %s with %q", check, state, detail)
	}
}

func TestHostWithoutQEMURunsProcessesAndIsLeftAlone(t *testing.T) {
	guest := lab.Binary(t, "palisade-guest")
	t.Setenv("PATH", t.TempDir())
	inNamespace(t, func() {
		const snapshot = "ip -o link; tc qdisc; nft list ruleset; cat /proc/self/mountinfo /proc/sys/net/ipv4/ip_forward"
		before := shell(t, snapshot)
		report := Examine(t.Context(), Options{Guest: guest})
		if diff := cmp.Diff(before, shell(t, snapshot)); diff != "" {
			t.Errorf("the host changed: %s", diff)
		}

		want := []Boundary{
			{Name: "vm", Needs: []string{"qemu"}},
			{Name: "process", Runs: true, Class: "process", Sections: []string{"files", "exec", "syscalls", "trace", "egress", "ingress"}},
		}
		if diff := cmp.Diff(want, report.Boundaries); diff != "" || !report.CanRun() {
			t.Errorf("%s\n%s", diff, report.Text())
		}
		if missing := unmet(report.Checks, checkTun, checkVirtiofsd, checkBusyBox, checkGuestLSM, checkIOMMU); len(missing) > 0 {
			t.Errorf("%v did not pass:\n%s", missing, report.Text())
		}
	})
}

func TestTCHookFollowsTheKernel(t *testing.T) {
	hook := "tcx"
	if strings.HasPrefix(probeKernel().Detail, "Linux 6.1.") {
		hook = "clsact"
	}
	expect(t, probeTC(), OK, hook)
}

func TestNothingRunsWithoutPrivileges(t *testing.T) {
	runtime.LockOSThread() // for good: the thread ends with the test
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	must(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1 << unix.CAP_NET_ADMIN
	must(t, unix.Capset(&header, &sets[0]))

	t.Setenv("PATH", t.TempDir())
	report := Examine(t.Context(), Options{Guest: lab.Binary(t, "palisade-guest")})
	expect(t, report.Checks[0], Failed, "without CAP_NET_ADMIN")
	if report.CanRun() || stateOf(report.Checks, checkNAT) != Unknown {
		t.Error(report.Text())
	}
	for _, probe := range []func() Check{probeTun, probeVeth, probeNAT} {
		expect(t, probe(), Failed, "not permitted")
	}
}

func TestDropPolicyIsFoundAndItsRemedyWorks(t *testing.T) {
	inNamespace(t, func() {
		shell(t, `nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; policy drop; }
			add chain inet wall open { type filter hook forward priority 0; }'`)
		expect(t, probeForwarding(), OK, "")

		shell(t, `nft 'add chain inet wall through { type filter hook forward priority 0; policy drop; }'`)
		check := probeForwarding()
		expect(t, check, Warning, "inet wall through")
		shell(t, check.Remedy)
		expect(t, probeForwarding(), OK, "")

		shell(t, `nft 'add table ip filter; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }'`)
		if check = probeForwarding(); check.State != Warning || !strings.HasPrefix(check.Remedy, "iptables -I FORWARD") {
			t.Errorf("for a chain of iptables': %+v", check)
		}
	})
}

func TestRemediesNameTheGroupOfRealLinks(t *testing.T) {
	inNamespace(t, func() {
		tap, err := network.NewTap(t.TempDir())
		must(t, err)
		defer func() { must(t, tap.Close()) }()
		device, err := netlink.LinkByIndex(tap.Identity().Index)
		must(t, err)
		if group := device.Attrs().Group; group != linkGroup {
			t.Errorf("links are in group %#x", group)
		}
	})
}

func TestPrograms(t *testing.T) {
	expect(t, probeGuest(filepath.Join(t.TempDir(), "palisade-guest")), Failed, "no such file")
	expect(t, probeGuest("/bin/sh"), Failed, "dynamically linked")
	expect(t, probeQEMU(t.Context()), OK, "QEMU emulator version")
	if _, err := version(t.Context(), "/bin/false"); err == nil {
		t.Error("a program that fails has a version")
	}
}

// fakeKernel writes the header of an x86 kernel image, and a configuration beside it.
func fakeKernel(t *testing.T, release string, options []string) string {
	t.Helper()
	image := make([]byte, 0x400)
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint16(image[0x20e:], 0x100)
	copy(image[0x300:], release)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "vmlinuz"), image, 0o600))
	if options != nil {
		config := "# CONFIG_BPF_SYSCALL is not set\n" + strings.Join(options, "=y\n") + "=y\n"
		must(t, os.WriteFile(filepath.Join(dir, "config-"+release), []byte(config), 0o600))
	}
	return filepath.Join(dir, "vmlinuz")
}

func TestGuestKernels(t *testing.T) {
	expect(t, probeGuestLSM(fakeKernel(t, "7.0.1", lsmOptions)), OK, "")
	expect(t, probeGuestLSM(fakeKernel(t, "6.10.1", lsmOptions[1:])), Warning, "lacks CONFIG_BPF_SYSCALL")
	expect(t, probeGuestLSM(fakeKernel(t, "6.0.19", lsmOptions)), Warning, "older")
	expect(t, probeGuestLSM(fakeKernel(t, "5.15.0", lsmOptions)), Warning, "older")
	expect(t, probeGuestLSM(fakeKernel(t, "6.1.0", nil)), Unknown, "not found")
	expect(t, probeGuestKernel("/etc/passwd"), Failed, "not a Linux kernel")

	image := fakeKernel(t, "6.2.0", nil)
	expect(t, probeGuestKernel(image), OK, "Linux 6.2.0")
	must(t, os.MkdirAll(filepath.Join(filepath.Dir(image), "lib/modules/6.2.0"), 0o700))
	expect(t, probeGuestKernel(image), Failed, "virtio_mmio")
}
