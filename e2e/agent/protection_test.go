package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// The member is root, and its policy restricts none of this.
func rootMember(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	file := h.WritePolicy("root-member", policy)
	box := h.NewCgroup("root-member")
	sh := h.Shell(box.Start, busyBox(t, "sh"))
	attach(t, h, box, policy)
	attempts := []string{
		"touch " + h.StateDir + "/planted",
		"rm -r " + h.StateDir + "/spool",
		"rm " + hookPins(t, h)[0],
		"umount -l " + h.StateDir + "/pins",
		"echo >> " + file,
		"touch " + h.PolicyDir + "/planted.yaml",
		"echo >> " + h.ConfigFile,
		"rm " + h.Socket,
		"chmod 666 " + h.Socket,
		"chmod 777 " + h.Binary,
		fmt.Sprintf("mv %s %[1]s.moved", filepath.Dir(h.Socket)),
	}
	check := func() {
		t.Helper()
		for _, attempt := range attempts {
			sh.Denied("( " + attempt + " )")
		}
	}
	checkRefused := func() {
		t.Helper()
		if output, status := sh.Try(h.Binary + " detach " + box.ID); status == 0 || !strings.Contains(output, "inside a sandbox") {
			t.Errorf("want the API to refuse a member, got status %d: %s", status, output)
		}
		sh.Denied(fmt.Sprint("kill -9 ", h.Agent().PID()))
	}
	check()
	checkRefused()

	h.KillAgent()
	check()
	if output, status := sh.Try(fmt.Sprintf("%s unload --state-dir %s", h.Binary, h.StateDir)); status == 0 {
		t.Errorf("a member unloaded the programs: %s", output)
	}
	// The next agent makes its socket anew.
	h.StartAgent()
	check()
	checkRefused()

	sh.Denied("cat " + secret)
	if got := denials(t, h, box.ID, h.Socket); len(got) == 0 || got[0].StatusDetail != "self_protection" {
		t.Errorf("want self-protection as the reason: %s", got)
	}
}

func plantedLink(t *testing.T, h *daemon.Host) {
	dir := harness.Tree(t, map[string]string{"work/out/file": "", "vault/key": "SECRET\n", "extra/file": ""})
	write := func(more string) {
		h.WritePolicy("planted", fmt.Sprintf("files:\n  read: [%s, /proc/**%s]\n  write: [%s/work/**, %[3]s/work/out/**]\n", busyBox(t).Path, more, dir))
	}
	write("")
	box := h.NewCgroup("planted")
	sh := h.Shell(box.Start, busyBox(t, "sh"))
	h.Until("the policy", func() bool {
		_, err := h.Client.Attach(t.Context(), &api.AttachRequest{Id: box.ID, Policy: &api.PolicySource{Name: "planted"}, Cgroup: box.Cgroup})
		return err == nil
	})
	// One link replaces a directory that a rule names, and one waits for a rule to come.
	sh.Must(fmt.Sprintf("cd %s/work && rm -r out && ln -s ../vault out && ln -s ../vault cache", dir))
	check := func() {
		t.Helper()
		sh.Denied("cat cache/key")
		sh.Denied("cat out/key")
		sh.Denied("touch out/new")
	}
	check()

	write(fmt.Sprintf(", %s/work/cache/**, %[1]s/extra/**", dir))
	h.Until("the reload", func() bool { _, status := sh.Try("cat ../extra/file"); return status == 0 })
	check()
	if !strings.Contains(h.Agent().Stderr(), dir+"/work/cache") {
		t.Errorf("the agent did not warn of the link: %s", h.Agent().Stderr())
	}
	h.KillAgent()
	h.StartAgent()
	check()
	if files, err := os.ReadDir(dir + "/vault"); len(files) != 1 {
		t.Errorf("the vault holds %v (%v)", files, err)
	}
}
