package tools

import (
	"os"
	"path"
	"slices"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// gitAndGPU has two profiles share a boot. Plain files stand in for the NVIDIA devices.
func gitAndGPU(t *testing.T, where site) {
	cuda, err := os.ReadFile(lab.Binary(t, "cuda"))
	harness.Must(t, err)
	j := newJob(t, map[string]string{"cuda": string(cuda), "origin/README": "first\n"})
	j.rules = "exec: {allow: [/workspace/cuda]}\n"
	j.writeHome(".gitconfig", "[user]\nname = Agent\nemail = agent@example.com\n")
	j.writeHome(".config/git/ignore", "*.log\n")
	j.prepare("cd origin; git init -q; git add .; git commit -qm first")

	result := j.run(where, "git, gpu", `
		git clone -q file:///workspace/origin clone
		cd clone
		ls .git/hooks/pre-commit.sample
		echo second >> README
		touch ignored.log
		git add . 2> /dev/null
		git commit -qm second
		git log -1 --format='%an wrote %s' > /dev/stdout
		echo tracked $(git ls-files) > /dev/stdout

		/workspace/cuda
		for device in nvidiactl nvidia0 nvidia-uvm; do exec 3<> /dev/$device; echo opened $device; done
		mkdir -p ~/.nv/ComputeCache`)
	result.Printed(".git/hooks/pre-commit.sample", "Agent wrote second", "tracked README",
		"memfd shared", "thread cuda-worker", "opened nvidiactl", "opened nvidia0", "opened nvidia-uvm")
	if !slices.ContainsFunc(result.Events, func(e ocsftest.Event) bool {
		return e.Metadata.EventCode == "exec.allowed" && path.Base(path.Dir(harness.Target(e))) == "git-core"
	}) {
		t.Errorf("git ran none of its helpers: %s", result)
	}
}

// busyBox uses an interactive shell in the default root, under the strictest profile alone.
func busyBox(t *testing.T, where site) {
	result := harness.New(t).Run(harness.Spec{
		Boundary: where.boundary,
		Policy:   harness.Header + "extends: [" + where.risk + "]\n",
		Flags:    append(where.flags, "--workspace", harness.Tree(t, nil)),
		Script: `set -e
			ls -l / /etc /usr/bin > /dev/null; ps > /tmp/processes; df > /dev/null; id -un
			head -c 9 /dev/urandom > noise; mkdir a; mv noise a; mv a b; tar cz b | tar xz -C /tmp
			wc -c < /tmp/b/noise > /dev/stdout
			touch /etc/planted || echo sealed
			cp /usr/bin/busybox true; ./true || echo not runnable
			unshare -U true || echo no namespace
			mount -t tmpfs none /tmp || echo mount $?`,
	}).Finished(0)
	result.Printed("root", "9", "sealed", "not runnable", "no namespace", "mount 137")
	refusedOnly(t, result, "file.denied /etc/planted", "exec.denied /workspace/true", "syscall.denied userns", "syscall.killed mount")
}

func browser(t *testing.T, where site) {
	j := newJob(t, map[string]string{"page.html": "<body><script>document.body.textContent = 6 * 7</script></body>"})
	where.flags = append(where.flags, "--memory", "2048")
	j.run(where, "browser", `
		chromium-headless-shell --no-sandbox --user-data-dir=/tmp/profile --dump-dom file:///workspace/page.html`,
	).Printed("<html><head></head><body>42</body></html>")
}
