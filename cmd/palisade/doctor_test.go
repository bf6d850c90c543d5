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

// No palisade-guest is beside a test binary, so no sandbox can run.
func TestDoctorFailsWithoutTheGuestProgram(t *testing.T) {
	dir := t.TempDir()
	output := func(args ...string) []byte {
		stdout, err := os.Create(filepath.Join(dir, "stdout"))
		if err != nil {
			t.Fatal(err)
		}
		stderr, err := os.Create(filepath.Join(dir, "stderr"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _, _ = stdout.Close(), stderr.Close() }()
		if code := execute(&environment{stdout: stdout, stderr: stderr}, append(args, "--kernel", filepath.Join(dir, "absent"))); code != 1 {
			t.Errorf("%v exited with %d", args, code)
		}
		text, err := os.ReadFile(stdout.Name())
		if err != nil {
			t.Fatal(err)
		}
		return text
	}

	var report doctor.Report
	if err := json.Unmarshal(output("doctor", "-o", "json"), &report); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"palisade-guest", "guest-kernel"} {
		if !slices.ContainsFunc(report.Checks, func(c doctor.Check) bool { return c.Name == name && c.State == doctor.Failed && c.Remedy != "" }) {
			t.Errorf("%s is not reported as failed, with a remedy: %+v", name, report)
		}
	}
	if text := string(output("doctor")); !strings.Contains(text, "--boundary vm can't run") {
		t.Errorf("the report is:\n%s", text)
	}
}
