package egress

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// packageManagers publishes a git repository, an npm registry and a Python index, all as static files.
func packageManagers(t *testing.T, server *web) []client {
	const info, wheel = "wheel/greet-1.0.dist-info/", "greet-1.0-py3-none-any.whl"
	sources := harness.Tree(t, map[string]string{
		"repository/README":    "hello from git\n",
		"package/package.json": `{"name": "greet", "version": "1.0.0"}`,
		"package/README":       "hello from npm\n",
		"wheel/greet.py":       "# hello from pip\n",
		info + "METADATA":      "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		info + "WHEEL":         "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":        "",
		"greet": `{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://npm.pkg.test/greet.tgz"}}}}`,
	})
	prepare(t, sources, `
		cp greet "$1"
		tar czf "$1/greet.tgz" package
		mkdir -p "$1/simple/greet"
		(cd wheel; python3 -m zipfile -c "$1/simple/greet/$2" *)
		cd repository
		git init -q; git add .; git -c user.name=Author -c user.email=author@web.test commit -qm first
		git clone -q --bare . "$1/greet.git"
		git -C "$1/greet.git" update-server-info`, server.root, wheel)

	opened := func(name string) []event {
		return []event{{code: "dns.allowed", name: name, rule: "**.pkg.test"}, {code: "connection.opened", name: name, rule: "**.pkg.test"}}
	}
	return []client{{
		name: "git", prints: "hello from git\n",
		script: "git -c http.sslCAInfo=/workspace/ca.pem clone -q https://git.pkg.test/greet.git clone; cat clone/README",
		served: []string{"git.pkg.test/greet.git/info/refs at 198.51.100.201:443"}, events: opened("git.pkg.test"),
	}, {
		name: "npm", prints: "hello from npm\n",
		script: `npm install --prefix app --registry https://npm.pkg.test --cafile ca.pem \
			--no-audit --no-fund --no-update-notifier --fetch-retries 0 greet >&2
			cat app/node_modules/greet/README`,
		served: []string{"npm.pkg.test/greet.tgz at 198.51.100.202:443"}, events: opened("npm.pkg.test"),
	}, {
		name: "pip", prints: "# hello from pip\n",
		script: `PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install --target site --index-url https://pip.pkg.test/simple --cert ca.pem \
			--disable-pip-version-check --no-cache-dir --no-compile --retries 0 --timeout 100 greet >&2
			cat site/greet.py`,
		served: []string{"pip.pkg.test/simple/greet/" + wheel + " at 198.51.100.203:443"}, events: opened("pip.pkg.test"),
	}}
}
