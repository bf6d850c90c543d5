package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// The servers answer at every address of both ranges, besides the testbed's own.
const (
	publicRange  = "198.51.100.0/24"
	privateRange = "10.99.0.0/24"
	resolver     = "198.51.100.253"
	proxyAddress = "198.51.100.254"
	proxyPort    = "3128"
	proxy        = proxyAddress + ":" + proxyPort
)

// manyAddresses is the size of many.test's answer, which doesn't fit in a datagram.
const manyAddresses = 100

// zone gives each client an address of its own, so that none gains from another's lookup.
const zone = `
host-record=web.test,denied.test,` + testbed.ServerA + `,` + testbed.ServerA6 + `
host-record=inside.test,10.99.0.1
host-record=mirror.test,10.99.0.2
host-record=git.pkg.test,198.51.100.201
host-record=npm.pkg.test,198.51.100.202
host-record=pip.pkg.test,198.51.100.203
host-record=paste.pkg.test,198.51.100.204
host-record=quantum.pkg.test,198.51.100.205
host-record=proxied.pkg.test,hidden.test,198.51.100.206
host-record=glibc.origin.test,198.51.100.211
host-record=musl.origin.test,198.51.100.212
host-record=go.origin.test,198.51.100.213
cname=glibc.svc.test,glibc.edge.test
cname=glibc.edge.test,glibc.origin.test
cname=musl.svc.test,musl.edge.test
cname=musl.edge.test,musl.origin.test
cname=go.svc.test,go.edge.test
cname=go.edge.test,go.origin.test
`

// world is a rig whose servers' namespace holds dnsmasq, tinyproxy and a web server.
type world struct {
	*harness.Rig
	web *web
	// dir holds the daemons' configurations and logs.
	dir string
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{Rig: harness.New(t), dir: t.TempDir()}
	harness.Must(t, errors.Join(
		w.Net.AddIPv6(),
		w.Net.AddRange(netip.MustParsePrefix(publicRange)),
		w.Net.AddRange(netip.MustParsePrefix(privateRange)),
	))
	w.web = newWeb(t, w.Net)
	w.startProxy(t)

	records := zone
	for i := range manyAddresses {
		records += fmt.Sprintf("host-record=many.test,198.51.100.%d\n", 1+i)
		records += fmt.Sprintf("host-record=more.test,198.51.100.%d\n", 101+i)
	}
	w.daemon(t, "dnsmasq.log", "started", exec.Command("/usr/sbin/dnsmasq",
		"--conf-file="+w.write(t, "dnsmasq.conf", records), "--keep-in-foreground", "--pid-file=", "--user=root", "--group=root",
		"--bind-interfaces", "--listen-address="+resolver, "--no-resolv", "--no-hosts", "--local=/#/", "--local-ttl=60", "--log-queries", "--log-facility=-"))
	return w
}

// startProxy starts tinyproxy, which reaches every server and asks dnsmasq for names.
func (w *world) startProxy(t *testing.T) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", `mount --bind "$0" /etc/resolv.conf; exec tinyproxy -d -c "$1"`,
		w.write(t, "resolv.conf", "nameserver "+resolver+"\n"),
		w.write(t, "tinyproxy.conf", fmt.Sprintf("Listen %s\nPort %s\nTimeout 600\nLogLevel Info\n", proxyAddress, proxyPort)))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	w.daemon(t, "tinyproxy.log", "Accepting connections", cmd)
}

// daemon runs cmd among the servers until the test ends, and returns once it has logged ready.
func (w *world) daemon(t *testing.T, log, ready string, cmd *exec.Cmd) {
	t.Helper()
	output, err := os.OpenFile(w.write(t, log, ""), os.O_WRONLY|os.O_APPEND, 0)
	harness.Must(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	if err := w.Net.AmongServers(cmd.Start); err != nil {
		t.Fatalf("%v; run `make setup` as root", err)
	}
	t.Cleanup(func() {
		harness.Must(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		_ = cmd.Wait() // reports the kill
	})
	for deadline := time.Now().Add(time.Minute); !strings.Contains(w.read(t, log), ready); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s did not start: %s", cmd, w.read(t, log))
		}
	}
}

func (w *world) write(t *testing.T, name, content string) string {
	t.Helper()
	name = filepath.Join(w.dir, name)
	harness.Must(t, os.WriteFile(name, []byte(content), 0o644))
	return name
}

func (w *world) read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(w.dir, name))
	harness.Must(t, err)
	return string(content)
}

// asked returns the names that dnsmasq was asked for.
func (w *world) asked(t *testing.T) []string {
	t.Helper()
	return w.logged(t, "dnsmasq.log", `query\[\S+\] (\S+) from`)
}

// proxied returns the method and target of each request that tinyproxy read.
func (w *world) proxied(t *testing.T) []string {
	t.Helper()
	return w.logged(t, "tinyproxy.log", `Request \(file descriptor \d+\): (\S+ \S+)`)
}

func (w *world) logged(t *testing.T, log, pattern string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(w.read(t, log), -1) {
		found = append(found, match[1])
	}
	return found
}
