package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/doctor"
)

// runDoctor returns what the verb printed, if it exits with code.
func runDoctor(t *testing.T, code int, args ...string) []byte {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = output.Close(), stderr.Close() }()
	if got := execute(&environment{stdout: output, stderr: stderr}, append([]string{"doctor"}, args...)); got != code {
		t.Errorf("%v exited with %d, not %d", args, got, code)
	}
	text, err := os.ReadFile(output.Name())
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestDoctorChecksAKernelConfiguration(t *testing.T) {
	if text := runDoctor(t, 0, "--kernel-config", "../../deploy/guest/firecracker.config"); !strings.Contains(string(text), "vsock is built in") {
		t.Errorf("the report is:\n%s", text)
	}
	stock := filepath.Join(t.TempDir(), "config")
	runDoctor(t, 1, "--kernel-config", stock)
	if err := os.WriteFile(stock, []byte("CONFIG_LSM=\"yama,bpf\"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if text := runDoctor(t, 1, "--kernel-config", stock, "-o", "json"); !json.Valid(text) || !strings.Contains(string(text), "CONFIG_BPF_LSM") {
		t.Errorf("the report is:\n%s", text)
	}
}

// No palisade-guest is beside a test binary, so no sandbox can run.
func TestDoctorFailsWithoutTheGuestProgram(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	var report doctor.Report
	if err := json.Unmarshal(runDoctor(t, 1, "--kernel", absent, "-o", "json"), &report); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"palisade-guest", "guest-kernel"} {
		if !slices.ContainsFunc(report.Checks, func(c doctor.Check) bool { return c.Name == name && c.State == doctor.Failed && c.Remedy != "" }) {
			t.Errorf("%s is not reported as failed, with a remedy: %+v", name, report)
		}
	}
	if text := string(runDoctor(t, 1, "--kernel", absent)); !strings.Contains(text, "--boundary vm can't run") {
		t.Errorf("the report is:\n%s", text)
	}
}
