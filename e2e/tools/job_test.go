package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// site is where a job runs, and the risk profile that gives it its workspace.
type site struct {
	boundary, risk string
	flags          []string
}

// job is a script for /bin/sh -e, with a workspace and a home directory of its own.
type job struct {
	t               *testing.T
	workspace, home string
	// rules are added to the policy, and env to the environment.
	rules string
	env   []string
}

// newJob makes a workspace with these files, and a home that holds an SSH key.
func newJob(t *testing.T, files map[string]string) *job {
	t.Helper()
	home, err := os.MkdirTemp("/home", "palisade-test-") // The profiles know homes by their place.
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, os.RemoveAll(home)) })
	j := &job{t: t, workspace: harness.Tree(t, files), home: home, env: []string{"HOME=" + home}}
	j.writeHome(".ssh/id_ed25519", "not a real key\n")
	return j
}

func (j *job) writeHome(name, content string) {
	j.t.Helper()
	name = filepath.Join(j.home, name)
	harness.Must(j.t, os.MkdirAll(filepath.Dir(name), 0o700))
	harness.Must(j.t, os.WriteFile(name, []byte(content), 0o600))
}

// prepare runs a script in the workspace, outside any sandbox.
func (j *job) prepare(script string) {
	j.t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = j.workspace, append([]string{"PATH=/usr/local/bin:/usr/bin:/bin"}, j.env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		j.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// run runs a script that must succeed under the profiles. The key is read last, and
// that must be the only denial, which also shows that the policy was in force.
func (j *job) run(where site, profiles, script string) harness.Result {
	j.t.Helper()
	flags := append(slices.Clone(where.flags), "--workspace", j.workspace)
	for _, variable := range j.env {
		flags = append(flags, "--env", variable)
	}
	result := harness.New(j.t).Run(harness.Spec{
		Boundary: where.boundary,
		Policy:   fmt.Sprintf("%sextends: [%s, %s]\n%s", harness.Header, where.risk, profiles, j.rules),
		Flags:    flags,
		Command:  []string{"/bin/sh", "-ec", script + "\n! cat ~/.ssh/id_ed25519"},
	})
	refusedOnly(j.t, result, "file.denied "+j.key())
	return result.Finished(0)
}

func (j *job) key() string { return filepath.Join(j.home, ".ssh/id_ed25519") }

// refusedOnly checks the distinct denials and kills, each given as "CODE TARGET".
func refusedOnly(t *testing.T, result harness.Result, want ...string) {
	t.Helper()
	var got []string
	for _, event := range result.Events {
		if code := event.Metadata.EventCode; strings.HasSuffix(code, ".denied") || strings.HasSuffix(code, ".killed") {
			got = append(got, code+" "+harness.Target(event))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if got = slices.Compact(got); !slices.Equal(got, want) {
		t.Errorf("refused:\n%s\nwant only %q", strings.Join(got, "\n"), want)
	}
}
