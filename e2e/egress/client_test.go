package egress

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// client is one use of a real program, and what must come of it.
type client struct {
	name string
	// script is for /bin/sh -e. It must print exactly prints, and end with code.
	script, prints string
	code           int
	// served must be in the web server's log, asked in dnsmasq's and proxied in tinyproxy's.
	served, asked, proxied []string
	// unseen is a text that must be in none of those logs.
	unseen []string
	events []event
}

// event describes an event. What is empty may be anything.
type event struct {
	code, name, reason string
	// to is ADDRESS:PORT.
	to string
	// rule is a text that is first found on the rule's line of the policy.
	rule string
}

func (want event) matches(policy string, got ocsftest.Event) bool {
	before, _, _ := strings.Cut(policy, want.rule)
	place := fmt.Sprintf("policy.yaml:%d", 1+strings.Count(before, "\n"))
	return got.Metadata.EventCode == want.code &&
		(want.name == "" || want.name == hostname(got)) &&
		(want.reason == "" || want.reason == got.StatusDetail) &&
		(want.to == "" || want.to == harness.Target(got)) &&
		(want.rule == "" || strings.HasSuffix(got.Unmapped.Rule, place))
}

func hostname(e ocsftest.Event) string { return cmp.Or(e.Query.Hostname, e.DstEndpoint.Hostname) }

// reported checks that each of the wanted events is in the result.
func reported(t *testing.T, policy string, result harness.Result, wanted ...event) {
	t.Helper()
	for _, want := range wanted {
		if i := slices.IndexFunc(result.Events, func(got ocsftest.Event) bool { return want.matches(policy, got) }); i >= 0 {
			switch want.code + " " + want.reason {
			case "connection.denied private_address":
				siem.Detects(t, "private-address", result.Events[i])
			case "connection.denied name_mismatch":
				siem.Detects(t, "name-mismatch", result.Events[i])
			}
			continue
		}
		var near []string
		for _, e := range result.Events {
			if e.Metadata.EventCode == want.code || want.name != "" && hostname(e) == want.name {
				near = append(near, fmt.Sprintln(e.Metadata.EventCode, hostname(e), e.StatusDetail, harness.Target(e), filepath.Base(e.Unmapped.Rule)))
			}
		}
		t.Errorf("no event is like %+v; the nearest are:\n%s", want, strings.Join(near[:min(len(near), 30)], ""))
	}
}

// runClients runs the clients in turn in one sandbox, which has this machine's
// programs, and then judges each in a subtest.
func (w *world) runClients(t *testing.T, boundary, policy, workspace string, clients []client) {
	t.Helper()
	harness.Must(t, os.WriteFile(filepath.Join(workspace, "ca.pem"), []byte(w.web.certificate), 0o644))
	script := "export HOME=/workspace PATH=/workspace:/usr/local/bin:/usr/bin:/bin CURL_CA_BUNDLE=/workspace/ca.pem\n"
	for i, c := range clients {
		script += fmt.Sprintf("(set -e\n%s\n) > %d.out 2> %[2]d.err; echo $? >> %[2]d.out\n", c.script, i)
	}
	flags := []string{"--dns", resolver, "--workspace", workspace}
	if boundary == harness.VM {
		flags = append(flags, "--rootfs", "/")
	}
	result := w.Run(harness.Spec{Boundary: boundary, Policy: policy, Flags: flags, Command: []string{"/bin/sh", "-c", script}}).Finished(0)

	for i, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			output := func(suffix string) string {
				text, err := os.ReadFile(filepath.Join(workspace, fmt.Sprint(i, suffix)))
				harness.Must(t, err)
				return string(text)
			}
			if got, want := output(".out"), fmt.Sprintf("%s%d\n", c.prints, c.code); got != want {
				t.Errorf("the output and exit code are %q, want %q\n%s", got, want, output(".err"))
			}
			received(t, "the web server", w.web.log(), c.served, c.unseen)
			received(t, "dnsmasq", w.asked(t), c.asked, c.unseen)
			received(t, "tinyproxy", w.proxied(t), c.proxied, c.unseen)
			reported(t, policy, result, c.events...)
		})
	}
}

func received(t *testing.T, server string, log, wanted, unwanted []string) {
	t.Helper()
	for _, entry := range wanted {
		if !slices.Contains(log, entry) {
			t.Errorf("%s did not receive %q, but %q", server, entry, log[:min(len(log), 30)])
			break
		}
	}
	for _, entry := range log {
		if slices.ContainsFunc(unwanted, func(text string) bool { return strings.Contains(entry, text) }) {
			t.Errorf("%s received %q", server, entry)
		}
	}
}

// prepare runs a script in dir, outside any sandbox.
func prepare(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := exec.Command("/bin/sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + dir}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}
