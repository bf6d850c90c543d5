package policies_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

func TestShippedPoliciesCanBeRun(t *testing.T) {
	profiles, _ := filepath.Glob("profiles/*.yaml")
	examples, _ := filepath.Glob("../examples/*.yaml")
	if len(profiles) == 0 || len(examples) == 0 {
		t.Fatalf("found the profiles %q and the examples %q", profiles, examples)
	}
	load := func(name string) *policies.Policy {
		p, err := policies.Load(name)
		if err != nil {
			t.Fatal(err)
		}
		if err := agent.CheckKeys(p); err != nil {
			t.Error(err)
		}
		mustCompile(t, p, nil)
		return p
	}
	for _, file := range examples {
		load(file)
	}
	for _, file := range profiles {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		p := load(name)
		if p.Name() != name || p.Section("egress").Present {
			t.Errorf("%s has the name %q and the egress section %+v", file, p.Name(), p.Section("egress"))
		}
		if risk, ok := strings.CutSuffix(name, "-risk"); ok && p.Risk() != risk || !ok && p.Risk() != "low" {
			t.Errorf("%s has the risk %q", name, p.Risk())
		}
	}
}

func TestWhatProfilesGrant(t *testing.T) {
	for profiles, want := range map[string]map[string]string{ // read, write and exec
		"linux": {
			"/usr/local/bin/x": "+D+", "/opt/a/x": "+D+", "/etc/passwd": "+DD", "/tmp/x": "++D", "/workspace/x": "DDD",
			"~/.gitconfig": "DDD", "/dev/nvidia0": "DDD", "/proc/7/task/8/comm": "+DD",
		},
		"high-risk, git, npm, python, go, gpu, browser": {
			"/workspace/x": "++D", "/workspace/.git/hooks/pre-commit": "++D", "/workspace/a/node_modules/b/c": "+++",
			"/workspace/.venv/bin/pip": "+++", "/tmp/go-build1/b001/x.test": "+++", "/dev/nvidia-caps/nvidia-cap1": "+DD",
			"~/.gitconfig": "+DD", "~/.npm/x": "++D", "~/.cache/pip/x": "++D", "~/go/pkg/mod/x": "++D", "~/.nv/x": "++D",
			"~/.bashrc": "DDD", "~/.npmrc": "DDD", "~/.netrc": "DDD", "~/.cache/x": "DDD", "~/go/bin/x": "DDD",
			"~/.config/git/credentials": "DDD", "~/.config/chromium/Default/Cookies": "DDD", "/workspace/.ssh/id_rsa": "DDD",
		},
	} {
		checkVerdicts(t, "extends: ["+profiles+"]", want)
	}
}

func TestCredentialsCantBeGranted(t *testing.T) {
	want := map[string]string{"~/notes": "++D", "/etc/ssh/ssh_host_rsa_key.pub": "++D"}
	for _, path := range []string{
		"/etc/shadow", "/etc/shadow-", "/etc/ssh/ssh_host_rsa_key", "/etc/ssl/private/x", "/var/lib/ci/.ssh/id_rsa", "~/.ssh/id_rsa",
		"~/.aws/credentials", "~/.azure/x", "~/.config/gcloud/x", "~/.config/gh/hosts.yml", "~/.docker/config.json",
		"~/.git-credentials", "~/.gnupg/x", "~/.kube/config", "~/.pypirc",
	} {
		want[path] = "DDD"
	}
	checkVerdicts(t, "extends: [linux]\nfiles: {write: [/**]}", want)
}

// checkVerdicts tries a path that starts with ~ in root's home and in a user's.
func checkVerdicts(t *testing.T, policy string, want map[string]string) {
	t.Helper()
	compiled := mustCompile(t, policytest.Load(t, head+policy), nil)
	if size := 8 * len(compiled); size > 1<<20 {
		t.Errorf("the table of %q takes %d bytes", policy, size)
	}
	for pattern, verdicts := range want {
		for _, home := range []string{"/root", "/home/agent"} {
			path, got := strings.Replace(pattern, "~", home, 1), ""
			for _, access := range []table.Access{table.Read, table.Write, table.Exec} {
				got += letter(compiled.Decide(path, access))
			}
			if got != verdicts {
				t.Errorf("%s is %s, want %s, under %q", path, got, verdicts, policy)
			}
		}
	}
}
