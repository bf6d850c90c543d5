package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestFaultsFailTheRun(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "faulty.test")
	if err := runTool(exec.Command("go", "test", "-c", "-o", binary, "./testdata/faulty")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, run, env string
		want           []string
	}{
		{"failure", "Fails", "", []string{"the reason", "on Linux 6.12: exit status 1"}},
		{"skip", "Skips", "", []string{"the excuse", "a skip counts as a failure: TestSkips/inner"}},
		{"kernel bug", "LogsKernelBug", "", []string{"PASS", "the kernel reported a bug", "BUG: staged"}},
		{"no status", "PowersOff", "", []string{"without giving a status"}},
		{"no kernel", "Fails", "PALISADE_CACHE=" + t.TempDir(), []string{"make setup"}},
		{"unknown kernel", "Fails", kernelsVariable + "=5.4", []string{`"5.4"`, "6.1, 6.12"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := exec.Command(binary, "-test.timeout=2m", "-test.run="+c.run)
			cmd.Env = append(os.Environ(), kernelsVariable+"=6.12", c.env)
			out, err := cmd.CombinedOutput()
			if err == nil {
				t.Errorf("the run passed:\n%s", out)
			}
			for _, want := range c.want {
				if !strings.Contains(string(out), want) {
					t.Errorf("%q is missing from:\n%s", want, out)
				}
			}
		})
	}
}

func TestSelection(t *testing.T) {
	names := []string{"TestOpen", "FuzzPath", "BenchmarkOpen"}
	for _, c := range []struct {
		run, bench, fuzz string
		want             selection
	}{
		{"", "", "", selection{tests: true}},
		{"FuzzPath", "", "", selection{tests: true}},
		{"Absent|Open/deep", "", "", selection{tests: true}},
		{"(", "", "", selection{tests: true}},
		{"^$", "", "Path", selection{tests: true}},
		{"Benchmark", "", "", selection{}},
		{"^$", "Absent", "", selection{}},
		{"^$", ".", "", selection{benchmarks: true}},
		{"Open", "Open", "", selection{tests: true, benchmarks: true}},
	} {
		if got := selectFrom(names, c.run, c.bench, c.fuzz); got != c.want {
			t.Errorf("-run %q -bench %q -fuzz %q selects %+v, want %+v", c.run, c.bench, c.fuzz, got, c.want)
		}
	}
}
