package egress

import (
	"slices"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

const policy = harness.Header + `egress:
  allow:
    - {host: web.test, ports: [80, 443]}
    - {host: "**.pkg.test", ports: [443]}
    - {host: "*.svc.test", ports: [8080]}
    - {host: many.test, ports: [8080]}
    - {host: more.test, ports: [8080]}
    - {host: inside.test, ports: [80]}
    - {host: mirror.test, ports: [80], private: true}
  deny:
    - {host: paste.pkg.test}
  proxies: ["` + proxy + `"]
`

// The addresses that web.test and denied.test share.
const (
	shared4 = testbed.ServerA
	shared6 = "[" + testbed.ServerA6 + "]"
)

// How curl says that it failed. A denial that hung would be a timeout, which is 28.
const (
	curlNoSuchName   = 6
	curlRefused      = 7
	curlNoHandshake  = 35
	curlResetWaiting = 56
)

const curl = "curl -sS --max-time 100 "

func TestClients(t *testing.T) {
	onBothBoundaries(t, func(t *testing.T, boundary string) {
		w, workspace := newWorld(t), harness.Tree(t, nil)
		w.runClients(t, boundary, policy, workspace, slices.Concat(
			curlOver("4", shared4), curlOver("6", shared6), curlDenials(), curlByProxy(),
			resolvers(t, workspace), packageManagers(t, w.web),
		))
	})
}

// curlOver fetches an allowed name, and then asks its address for a denied one.
func curlOver(version, address string) []client {
	curl := curl + "-" + version + " "
	mismatch := func(port string) []event {
		return []event{{code: "connection.denied", name: "denied.test", reason: "name_mismatch", to: address + port}}
	}
	return []client{{
		name: "curl-http-ipv" + version, script: curl + "http://web.test/", prints: "hello from web.test\n",
		asked: []string{"web.test"}, served: []string{"web.test/ at " + address + ":80"},
		events: []event{
			{code: "dns.allowed", name: "web.test", rule: "web.test"},
			{code: "connection.opened", name: "web.test", to: address + ":80", rule: "web.test"},
			{code: "connection.closed", name: "web.test", to: address + ":80"},
		},
	}, {
		name: "curl-tls-ipv" + version, script: curl + "https://web.test/", prints: "hello from web.test\n",
		served: []string{"hello web.test at " + address + ":443", "web.test/ at " + address + ":443"},
		events: []event{{code: "connection.opened", name: "web.test", to: address + ":443", rule: "web.test"}},
	}, {
		name: "denied-host-ipv" + version, script: curl + "--connect-to ::web.test: http://denied.test/", code: curlResetWaiting,
		unseen: []string{"denied.test"}, events: mismatch(":80"),
	}, {
		name: "denied-sni-ipv" + version, script: curl + "--connect-to ::web.test: https://denied.test/", code: curlNoHandshake,
		unseen: []string{"denied.test"}, events: mismatch(":443"),
	}}
}

func curlDenials() []client {
	return []client{{
		name: "no-rule", script: curl + "https://denied.test/", code: curlNoSuchName, unseen: []string{"denied.test"},
		events: []event{{code: "dns.denied", name: "denied.test", reason: "no_rule"}},
	}, {
		name: "deny-rule", script: curl + "https://paste.pkg.test/", code: curlNoSuchName, unseen: []string{"paste.pkg.test"},
		events: []event{{code: "dns.denied", name: "paste.pkg.test", reason: "rule", rule: "paste.pkg.test"}},
	}, {
		name: "wrong-port", script: curl + "http://web.test:8080/", code: curlRefused, unseen: []string{"web.test:8080"},
		events: []event{{code: "connection.denied", name: "web.test", reason: "wrong_port", to: shared4 + ":8080"}},
	}, {
		name: "never-looked-up", script: curl + "--connect-to ::" + testbed.ServerB + ": https://web.test/", code: curlRefused,
		unseen: []string{testbed.ServerB},
		events: []event{{code: "connection.denied", reason: "never_looked_up", to: testbed.ServerB + ":443"}},
	}, {
		name: "private-address", script: curl + "http://inside.test/", code: curlRefused, unseen: []string{"10.99.0.1:"},
		events: []event{{code: "connection.denied", name: "inside.test", reason: "private_address", to: "10.99.0.1:80"}},
	}, {
		name: "private-grant", script: curl + "http://mirror.test/", prints: "hello from mirror.test\n",
		served: []string{"mirror.test/ at 10.99.0.2:80"},
		events: []event{{code: "connection.opened", name: "mirror.test", rule: "mirror.test"}},
	}}
}

func curlByProxy() []client {
	const curl = curl + "--proxy " + proxy + " "
	return []client{{
		name: "proxy", script: curl + "https://proxied.pkg.test/", prints: "hello from proxied.pkg.test\n",
		proxied: []string{"CONNECT proxied.pkg.test:443"}, served: []string{"proxied.pkg.test/ at 198.51.100.206:443"},
		events: []event{{code: "connection.opened", name: "proxied.pkg.test", to: proxy}},
	}, {
		name: "proxy-denied-name", script: curl + "https://hidden.test/", code: curlResetWaiting, unseen: []string{"hidden.test"},
		events: []event{{code: "connection.denied", name: "hidden.test", to: proxy}},
	}, {
		name: "proxy-wrong-port", script: curl + "--proxytunnel http://proxied.pkg.test:8080/", code: curlResetWaiting,
		unseen: []string{"proxied.pkg.test:8080"},
		events: []event{{code: "connection.denied", name: "proxied.pkg.test", reason: "wrong_port", to: proxy}},
	}, {
		name: "proxy-without-connect", script: curl + "http://web.test/plain", code: curlResetWaiting, unseen: []string{"/plain"},
		events: []event{{code: "connection.denied", reason: "unreadable_name", to: proxy}},
	}}
}
