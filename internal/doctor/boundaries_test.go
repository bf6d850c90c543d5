package doctor

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConclusions(t *testing.T) {
	const (
		all     = "enforces: files, exec, syscalls, trace, egress, ingress\n"
		vm      = "--boundary vm runs (class microvm) and " + all
		process = "--boundary process runs (class process) and " + all
	)
	names := []string{
		checkPrivileges, checkKernel, checkBTF, checkLSM, checkBPFFS, checkCgroup, checkTC, checkTun, checkVeth, checkNAT,
		checkForwarding, checkGuest, checkQEMU, checkVirtiofsd, checkBusyBox, checkGuestKernel, checkGuestLSM, checkKVM,
	}
	for _, test := range []struct {
		check string
		state State
		want  string
	}{
		{checkKVM, OK, vm + process},
		{checkKVM, Warning, "--boundary vm runs (class emulated-vm) and " + all + process},
		{checkBusyBox, Warning, vm + "    only with --rootfs\n" + process},
		{checkTun, Failed, "--boundary vm can't run; it needs: tun\n" + process},
		{checkNAT, Failed, "--boundary vm can't run; it needs: nat\n--boundary process can't run; it needs: nat\n"},
		{checkLSM, Warning, vm + "--boundary process runs (class process) and enforces: egress, ingress\n" +
			"    no other section, no process or file events, and no self-protection\n"},
		{checkGuestLSM, Unknown, "--boundary vm runs (class microvm) and enforces: egress, ingress\n" +
			"    other sections only if its kernel turns out to have BPF LSM\n" + process},
	} {
		checks := []Check{{Name: test.check, State: test.state}} // the first of a name counts
		for _, name := range names {
			checks = append(checks, Check{Name: name, State: OK})
		}
		report := Report{Boundaries: boundaries(checks)}
		if diff := cmp.Diff("\n"+test.want, report.Text()); diff != "" || report.CanRun() != strings.Contains(test.want, " runs ") {
			t.Errorf("%s %s: can run: %v\n%s", test.check, test.state, report.CanRun(), diff)
		}
	}
}

func TestTextIsSafeToPrint(t *testing.T) {
	report := Report{Checks: []Check{{Name: "qemu", State: Failed, Detail: "a\n\x1b[2J", Remedy: "b"}}}
	want := "failed   qemu            a\\n\\x1b[2J\n                         remedy: b\n"
	if got := report.Text(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
