package scenario

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// Audit checks that audit mode only reports, and that it doesn't lift an inherited denial.
func Audit(t *testing.T, boundary string) {
	rig := harness.New(t)
	server := rig.Serve(Denied, "reached\n")
	workspace := harness.Tree(t, map[string]string{"watched": "watched\n", "sealed": "SECRET\n"})
	base := harness.Tree(t, map[string]string{"base.yaml": "apiVersion: palisade/v1\nname: base\nfiles: {deny: [/workspace/sealed]}\n"})
	result := rig.Run(harness.Spec{
		Boundary: boundary,
		Policy:   Egress + "extends: [" + filepath.Join(base, "base.yaml") + "]\nmode: audit\nfiles: {kill: [/workspace/watched]}\n",
		Flags:    []string{"--workspace", workspace},
		Script:   "cat sealed; cat watched; wget -qO- http://" + Denied + "/",
	}).Finished(0)

	result.Printed("watched", "reached")
	if strings.Contains(result.Stdout, "SECRET") || server.Connections() != 1 {
		t.Errorf("want the sealed file unread and the server reached once, got %d connections and %s", server.Connections(), result)
	}
	if event := result.Event("file.audited", "/workspace/watched"); event.ActionID != 3 {
		t.Errorf("want action 3: %s", event)
	}
	if event := result.Event("file.denied", "/workspace/sealed"); !strings.HasSuffix(event.Unmapped.Rule, "base.yaml:3") {
		t.Errorf("want the base's rule: %s", event)
	}
	result.Event("connection.audited", Denied)
	result.Controls(kernelOf(boundary), "audited", "files")
	result.Controls(kernelOf(boundary), "not requested", "exec", "syscalls")
	result.Controls("host", "audited", "egress")
	result.Controls("host", "enforced", "anti-spoofing")
}
