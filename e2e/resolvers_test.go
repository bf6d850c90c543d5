package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// withResolvConf gives palisade a host whose resolv.conf has this text.
func withResolvConf(t *testing.T, text string) func(*exec.Cmd) {
	file := filepath.Join(harness.Tree(t, map[string]string{"resolv.conf": text}), "resolv.conf")
	unshare, err := exec.LookPath("unshare")
	harness.Must(t, err)
	return func(cmd *exec.Cmd) {
		cmd.Path = unshare
		cmd.Args = append([]string{unshare, "--mount", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec "$@"`, file}, cmd.Args...)
	}
}

func TestChoiceOfResolvers(t *testing.T) {
	t.Parallel()
	const (
		named    = harness.Header + "egress: {allow: [{host: a.test, ports: [443]}]}\n"
		unrouted = "198.51.100.53"
		usable   = "nameserver " + unrouted + "\nnameserver " + testbed.ServerB + "\n"
		useless  = "nameserver " + unrouted + "\n"
	)
	rig := harness.New(t)
	harness.Must(t, rig.Net.AddIPv6())
	run := func(policy, resolvConf, script string, flags ...string) harness.Result {
		return rig.Run(harness.Spec{Boundary: harness.Process, Policy: policy, Flags: flags, Script: script, Adjust: withResolvConf(t, resolvConf)})
	}

	given := run(named, usable, "cat /etc/resolv.conf", "--dns", testbed.ServerA6, "--dns", testbed.ServerA).Finished(0)
	if want := "nameserver " + testbed.ServerA6 + "\nnameserver " + testbed.ServerA + "\n"; given.Stdout != want {
		t.Errorf("want %q, got %s", want, given)
	}
	given.Controls("host", "enforced", "dns", "inspect")
	if uncovered := given.Manifest().Uncovered; !slices.ContainsFunc(uncovered, func(s string) bool { return strings.Contains(s, "ClientHello") }) {
		t.Errorf("the manifest leaves only %q uncovered", uncovered)
	}
	if inherited := run(named, usable, "cat /etc/resolv.conf").Finished(0); inherited.Stdout != "nameserver "+testbed.ServerB+"\n" {
		t.Errorf("want the host's reachable resolver, got %s", inherited)
	}
	run(named, useless, "echo it ran").Refused("policy.yaml:3", unrouted, "no route", "--dns")
	run("", usable, "echo it ran", "--dns", "127.0.0.53").Refused("127.0.0.53", "loopback")
	if nameless := run("", useless, "nslookup -type=a a.test").Finished(1); !strings.Contains(nameless.Stdout, "NXDOMAIN") {
		t.Errorf("want NXDOMAIN, got %s", nameless)
	}
}
