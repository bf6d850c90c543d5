package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/control/controltest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const explainedPolicy = `files:
  read: [/usr/**, /dev/**]
  write: [/work/**, /sys/**]
  kill: [/work/secret]
exec: {mode: audit, deny: [/bin/nc]}
syscalls: {deny: [ptrace], kill: [kexec]}
egress:
  allow: [{host: "**.example.com", ports: [443]}]
  deny: [{host: paste.example.com}]
ingress: {allow: [{cidr: 10.8.0.0/16, ports: [3000]}]}
`

func writePolicy(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "p.yaml")
	if err := os.WriteFile(file, []byte("apiVersion: palisade/v1\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func explainAnswer(t *testing.T, file string, question ...string) answer {
	t.Helper()
	code, stdout, stderr := runPolicyCommand(t, append([]string{"explain", "-o", "json", "--policy", file}, question...)...)
	var a answer
	if err := json.Unmarshal([]byte(stdout), &a); err != nil || code != 0 {
		t.Fatalf("%q exits %d with %q: %v", question, code, stderr, err)
	}
	return a
}

func TestExplainVerdictsAndExpectations(t *testing.T) {
	file, root := writePolicy(t, explainedPolicy), t.TempDir()
	for link, target := range map[string]string{"bin": "/usr/bin", "up": "../../work/secret"} {
		if err := os.Symlink(target, filepath.Join(root, link)); err != nil {
			t.Fatal(err)
		}
	}
	for question, want := range map[string]string{
		"--read /usr/x":                      "allow allow rule p.yaml:3 files.read: /usr/**",
		"--write /usr/x":                     "deny deny no_rule default",
		"--read /usr/../work/secret":         "deny kill rule p.yaml:5 files.kill: /work/secret",
		"--read /up --root ROOT":             "deny kill rule p.yaml:5 files.kill: /work/secret",
		"--exec /usr/bin/nc":                 "allow allow rule p.yaml:3 files.read: /usr/**",
		"--exec /usr/bin/nc --root ROOT":     "allow deny rule p.yaml:6 exec.deny: /bin/nc",
		"--write /sys/x":                     "deny deny self_protection default",
		"--read /dev/vda1":                   "deny deny self_protection default",
		"--syscall bpf":                      "deny deny self_protection default",
		"--syscall kexec":                    "deny kill rule p.yaml:7 syscalls.kill: kexec",
		"--syscall mount":                    "deny deny fixed_mounts default",
		"--syscall chroot":                   "allow allow no_rule default",
		"--connect A.example.com.:443":       `allow allow rule p.yaml:9 egress.allow: {host: "**.example.com", ports: [443], protocol: tcp}`,
		"--connect paste.example.com:443":    `deny deny rule p.yaml:10 egress.deny: {host: "paste.example.com"}`,
		"--connect a.example.com:22":         "deny deny wrong_port default",
		"--connect [::ffff:10.0.0.1]:80":     "deny deny private_address default",
		"--ingress 10.8.0.1:3000":            `allow allow rule p.yaml:11 ingress.allow: {cidr: "10.8.0.0/16", ports: [3000], protocol: tcp}`,
		"--ingress 10.8.0.1 --protocol icmp": "deny deny wrong_port default",
	} {
		args := strings.Fields(strings.ReplaceAll(question, "ROOT", root))
		a := explainAnswer(t, file, args...)
		got := strings.TrimSpace(strings.Join([]string{a.Outcome, a.Verdict, a.Reason, filepath.Base(a.Rule), a.RuleText}, " "))
		if got != want || a.Audited != strings.HasPrefix(want, "allow deny") {
			t.Errorf("%s: got %q, audited %t; want %q", question, got, a.Audited, want)
		}
		for _, expect := range []string{"allow", "deny"} {
			code, stdout, _ := runPolicyCommand(t, append([]string{"explain", "--policy", file, "--expect", expect}, args...)...)
			if code != map[bool]int{false: 1}[strings.HasPrefix(want, expect)] || !strings.Contains(stdout, a.Rule) || !strings.Contains(stdout, reasonTexts[a.Reason][:7]) {
				t.Errorf("%s --expect %s exits %d with %q", question, expect, code, stdout)
			}
		}
	}
}

func TestExplainSuggestsARuleThatWorks(t *testing.T) {
	for _, file := range []string{writePolicy(t, explainedPolicy), writePolicy(t, "files: {read: []}\nexec: {allow: []}")} {
		for _, question := range [][]string{
			{"--read", "/a b/[c]\"\x1b"}, {"--read", "/proc/self/maps"}, {"--write", "/usr/x"}, {"--exec", "/opt/x"},
			{"--connect", "other.test:443"}, {"--connect", "[fc00::1]:443", "--protocol", "udp"},
			{"--connect", "10.0.0.1", "--protocol", "icmp"}, {"--ingress", "192.0.2.1:22"},
		} {
			rule := explainAnswer(t, file, question...).AllowBy
			if after := explainAnswer(t, writePolicy(t, "extends: ['"+file+"']\n"+rule), question...); after.Verdict != "allow" {
				t.Errorf("%q is still denied with %q", question, rule)
			}
		}
	}
}

func TestExplainErrorsAreNeverVerdicts(t *testing.T) {
	t.Setenv("PALISADE_SOCKET", controltest.Socket(t))
	for args, want := range map[string]string{
		"sandbox-1 --read /a":                            "no agent is running",
		"sandbox-1 --policy good.yaml --read /a":         "either",
		"--read /a":                                      "--policy",
		"--policy bad.yaml --read /a":                    "bad.yaml:3",
		"--policy absent.yaml --read /a":                 "absent.yaml",
		"--policy good.yaml":                             "needs a question",
		"--policy good.yaml --raed /a":                   "unknown flag",
		"--policy good.yaml --read=":                     "empty",
		"--policy good.yaml --read /usr --write /a":      "one question",
		"--policy good.yaml --read /usr --read /a":       "one question",
		"--policy good.yaml --read a":                    "relative",
		"--policy good.yaml --read /a --root absent":     "directory",
		"--policy good.yaml --read /a --protocol udp":    "goes with",
		"--policy good.yaml --syscall openat":            "use one of",
		"--policy good.yaml --connect a.test":            "port",
		"--policy good.yaml --connect a.test:65536":      "port",
		"--policy good.yaml --connect *.test:1":          "host name",
		"--policy good.yaml --connect 10.0.0.256:1":      "address",
		"--policy good.yaml --ingress a.test:1":          "address",
		"--policy good.yaml --connect a:1 --protocol ip": "tcp, udp or icmp",
	} {
		if code, stdout, stderr := runPolicyCommand(t, strings.Fields("explain --expect deny "+args)...); code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s exits %d with %q and %q", args, code, stdout, stderr)
		}
	}
}

func TestExplainWithoutAQuestion(t *testing.T) {
	code, stdout, _ := runPolicyCommand(t, "explain", "--policy", writePolicy(t, `match: {a: "\e[2J"}`+"\nlimits: {tokens: 5}"))
	for _, want := range []string{`a=\x1b[2J`, "limits.tokens      5: ", "p.yaml:3)", "refuses this policy"} {
		if code != 0 || !strings.Contains(stdout, want) {
			t.Errorf("exit %d, and %q isn't in:\n%s", code, want, stdout)
		}
	}
}

func FuzzParseConnection(f *testing.F) {
	for _, seed := range []string{"a.test.:443", "[fe80::1%eth0]:1", "[::ffff:1.2.3.4]:1", ".:1", "1.2.3:4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		c, err := parseConnection(target, table.Flow{})
		if err == nil && (c.Port == 0 || c.Peer.IsValid() == (c.Name != "") || c.Peer.Is4In6() || printable(c.Name) != c.Name) {
			t.Errorf("%q gives %+v", target, c)
		}
	})
}
