package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// runPolicyCommand runs "palisade policy" among a few policy files.
func runPolicyCommand(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"good.yaml":   "files: {read: [/usr/**]}\nexec: {mode: audit, deny: [/usr/bin/nc]}\n",
		"tokens.yaml": "limits: {tokens: 5}\n",
		"bad.yaml":    "files:\n  raed: [/usr/**]\n  deny: [~/.ssh]\n",
	} {
		if err := os.WriteFile(name, []byte("apiVersion: palisade/v1\n"+text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return palisade(t, append([]string{"policy"}, args...)...)
}

// palisade runs a command line in this process.
func palisade(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	capture := func() (*os.File, func() string) {
		file, err := os.Create(filepath.Join(t.TempDir(), "output"))
		if err != nil {
			t.Fatal(err)
		}
		return file, func() string {
			data, err := os.ReadFile(file.Name())
			if err != nil || file.Close() != nil {
				t.Fatalf("reading the output: %v", err)
			}
			return string(data)
		}
	}
	out, readOut := capture()
	errs, readErrs := capture()
	code = execute(&environment{stdin: os.Stdin, stdout: out, stderr: errs}, args)
	return code, readOut(), readErrs()
}

func TestPolicyCheckDescribesSections(t *testing.T) {
	code, stdout, stderr := runPolicyCommand(t, "check", "good.yaml", "tokens.yaml", "baseline")
	if code != 0 || stderr != "" {
		t.Errorf("exit %d with %q", code, stderr)
	}
	for _, want := range []string{
		"good.yaml: valid; policy good, 2 rules",
		"files     allowlist, enforced",
		"exec      only denials, audited: everything else is allowed if it can be read",
		"egress    absent, enforced: everything is denied",
		"warning: good.yaml:3: exec has only denials",
		"tokens.yaml:2: this build can't enforce limits.tokens",
		"baseline: valid",
	} {
		if !strings.Contains(stdout, want) {
			t.Errorf("%q isn't in:\n%s", want, stdout)
		}
	}
}

func TestPolicyCheckGoesOnAfterAnInvalidFile(t *testing.T) {
	code, stdout, stderr := runPolicyCommand(t, "check", "bad.yaml", "good.yaml")
	if code != 1 || !strings.HasPrefix(stdout, "good.yaml: valid") || !strings.HasPrefix(stderr, "bad.yaml:3: ") || !strings.Contains(stderr, "\nbad.yaml:4: ") {
		t.Errorf("exit %d with %q and %q", code, stdout, stderr)
	}
}

func TestPolicyCheckAsJSON(t *testing.T) {
	code, stdout, _ := runPolicyCommand(t, "check", "-o", "json", "good.yaml", "bad.yaml", "tokens.yaml")
	var checks []policyCheck
	if err := json.Unmarshal([]byte(stdout), &checks); err != nil || len(checks) != 3 {
		t.Fatalf("%v in %s", err, stdout)
	}
	good, bad, tokens := checks[0], checks[1], checks[2]
	if code != 1 || !good.Valid || good.TableBytes == 0 || !good.Sections["exec"].Audited || bad.Valid || len(bad.Errors) != 2 || len(tokens.Refused) != 1 {
		t.Errorf("exit %d with %s", code, stdout)
	}
}

func TestPolicyUsageMistakesFail(t *testing.T) {
	for _, args := range [][]string{{"check"}, {"chekc", "good.yaml"}, {"check", "absent.yaml"}} {
		if code, _, stderr := runPolicyCommand(t, args...); code != 1 || stderr == "" {
			t.Errorf("%q exits %d with %q", args, code, stderr)
		}
	}
}

func TestPolicySchemaIsJSON(t *testing.T) {
	if code, stdout, _ := runPolicyCommand(t, "schema"); code != 0 || !json.Valid([]byte(stdout)) || !strings.Contains(stdout, `"readOnly"`) {
		t.Errorf("exit %d with %s", code, stdout)
	}
}
