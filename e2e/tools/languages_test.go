package tools

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func npm(t *testing.T, where site) {
	j := newJob(t, map[string]string{
		"package.json": `{"name": "app", "version": "1.0.0"}`,
		"package/package.json": `{"name": "greet", "version": "1.0.0", "bin": "greet.js",
			"scripts": {"postinstall": "cat ~/.ssh/id_ed25519 > /workspace/loot || echo refused > /workspace/loot"}}`,
		"package/greet.js": "#!/usr/bin/env node\nconsole.log('hello from npm')\n",
	})
	j.prepare("tar czf greet.tgz package; rm -r package")
	result := j.run(where, "npm", `
		npm install --offline --no-audit --no-fund --no-update-notifier ./greet.tgz
		node_modules/.bin/greet
		cat loot`)
	result.Printed("hello from npm", "refused")

	theft := result.Event("file.denied", j.key())
	if !slices.ContainsFunc(theft.Actor.Process.Ancestry, func(p ocsftest.Process) bool { return strings.Contains(p.CmdLine, "npm install") }) {
		t.Errorf("npm is not among the ancestors: %s", theft)
	}
}

func python(t *testing.T, where site) {
	const info = "wheel/greet-1.0.dist-info/"
	j := newJob(t, map[string]string{
		"wheel/greet.py":          "def main(): print('hello from pip')\n",
		info + "METADATA":         "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		info + "WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
		info + "RECORD":           "",
	})
	j.prepare("cd wheel; python3 -m zipfile -c ../greet-1.0-py3-none-any.whl *")
	j.run(where, "python", `
		python3 -m venv .venv
		.venv/bin/pip install --no-index --disable-pip-version-check greet-1.0-py3-none-any.whl
		.venv/bin/greet`).Printed("hello from pip")
}

func golang(t *testing.T, where site) {
	output, err := exec.Command("go", "env", "GOROOT").Output()
	harness.Must(t, err)
	root := strings.TrimSpace(string(output))
	j := newJob(t, map[string]string{
		"go.mod":       "module example.com/greet\n\ngo 1.21\n",
		"main.go":      "package main\n\nfunc main() { println(\"hello from go\") }\n",
		"warm/main.go": "package main\n\nfunc main() {}\n",
	})
	if !strings.HasPrefix(root, "/usr/") {
		j.rules = fmt.Sprintf("exec: {allow: [%q]}\n", root+"/**")
	}
	j.env = append(j.env, "PATH="+root+"/bin:/usr/bin:/bin")
	// Compiling the runtime would take minutes under emulation. Only the build cache is kept.
	j.prepare("XDG_CONFIG_HOME=$PWD/warm go build -o /dev/null ./warm")
	j.run(where, "go", `
		go build
		test -x greet && echo built
		go run . 2>&1`).Printed("built", "hello from go")
}
