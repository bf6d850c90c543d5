package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRunUsageErrorsExit125(t *testing.T) {
	for args, want := range map[string]string{
		"-- true":                           "--policy is required",
		"--policy p":                        "no command",
		"--policy p --bogus true":           "unknown flag",
		"--policy p --cpus many true":       "--cpus",
		"--policy p --memory 0 true":        "must be positive",
		"--policy p --boundary jail true":   "vm or process",
		"--policy p --events= true":         "--events is empty",
		"--policy p --user= true":           "--user is empty",
		"--policy p --workspace :ro true":   "needs a directory",
		"--policy p --label nameless true":  "KEY=VALUE",
		"--policy p --env =value true":      "has no name",
		"--policy no-such-policy.yaml true": "no-such-policy.yaml",

		"--policy p --dns a.test true":                     "not an IPv4 or IPv6 address",
		"--policy p --dns 192.0.2.53:53 true":              "with no port",
		"--policy p --publish 80 true":                     "[ADDR:]HOST:GUEST[/udp]",
		"--policy p --publish 80:1 --publish 80:2 true":    "published twice",
		"--policy p --label a=1 --label a=2 true":          "given twice",
		"--policy p --boundary process --rootfs /x true":   "--rootfs describes a VM",
		"--policy p --boundary process --kernel /x true":   "--kernel describes a VM",
		"--policy p --boundary process --memory 1024 true": "--memory describes a VM",
		"--policy p --boundary process --cpus 1 true":      "--cpus describes a VM",
	} {
		stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		if err != nil {
			t.Fatal(err)
		}
		code := execute(&environment{stderr: stderr}, strings.Fields("run "+args))
		_ = stderr.Close()
		if said, err := os.ReadFile(stderr.Name()); code != 125 || !strings.Contains(string(said), want) {
			t.Errorf("run %s: code %d and %q (%v), want 125 and %q", args, code, said, err, want)
		}
	}
}
