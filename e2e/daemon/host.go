// Package daemon runs the real palisade agent and its verbs for tests, with a
// network namespace, a cgroup, a socket and a state that belong to one test.
//
// A package that uses it passes lab.WithBinaries("palisade") to lab.Main.
package daemon

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// Patience bounds every wait. It only keeps a hang from lasting, and measures nothing.
const Patience = 5 * time.Minute

// Host is one test's machine. Change its fields before the agent starts.
type Host struct {
	// Net holds the agent's namespace, which routes between the sandboxes and the servers.
	Net *testbed.Bed
	// Binary is the palisade program.
	Binary string
	// These are given to the agent. The configuration names testbed.ServerA as the resolver.
	StateDir, PolicyDir, ConfigFile, Socket string
	// Client calls the agent at Socket.
	Client *client.Client

	t testing.TB
	// group holds a cgroup for palisade's own processes, and one for each sandbox.
	group cgroup.Group
	// groupPath is its path within the hierarchy.
	groupPath string
	agent     *Process
	sandboxes atomic.Uint32
}

// New builds a host with no agent yet. The end of the test kills every process
// on it, and unmounts whatever lies in its directory.
func New(t testing.TB) *Host {
	t.Helper()
	// A test's own temporary directory can be too long a path for a socket.
	dir, err := os.MkdirTemp("", "palisade-")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, errors.Join(unmountUnder(dir), os.RemoveAll(dir))) })
	h := &Host{
		Binary:   lab.Binary(t, "palisade"),
		StateDir: filepath.Join(dir, "state"), PolicyDir: filepath.Join(dir, "policies"),
		ConfigFile: filepath.Join(dir, "agent.yaml"), Socket: filepath.Join(dir, "agent.sock"),
		t: t,
	}
	h.Client = client.New(h.Socket, client.WithPatience(Patience))
	harness.Must(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(h.PolicyDir, 0o755),
		os.WriteFile(h.ConfigFile, []byte("dns: ["+testbed.ServerA+"]\n"), 0o644)))

	h.Net, err = testbed.New()
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, h.Net.Close()) })
	harness.Must(t, h.Net.Do(func() error {
		return errors.Join(
			os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv4/conf/"+testbed.Uplink+"/forwarding", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv4/conf/default/forwarding", []byte("1"), 0),
			netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
	}))
	harness.Must(t, h.Net.AmongServers(func() error {
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(testbed.Gateway)})
	}))

	cgroups, err := cgroup.Open()
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, cgroups.Close()) })
	h.groupPath = path.Join(cgroups.Own(), "fleet-test-"+rand.Text())
	h.group, err = cgroups.Group(h.groupPath)
	harness.Must(t, err)
	harness.Must(t, errors.Join(h.group.Create(), h.group.Child(ownGroup).Create()))
	t.Cleanup(func() {
		harness.Must(t, errors.Join(h.group.Kill(), h.group.Remove()))
		if t.Failed() && h.agent != nil {
			t.Logf("the last agent said:\n%.6000s", h.agent.Stderr())
		}
	})
	return h
}

// ownGroup is the cgroup of the agent and the verbs.
const ownGroup = "own"

func unmountUnder(dir string) error {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	var outermost string
	for line := range strings.Lines(string(table)) {
		point := strings.Fields(line)[4]
		if strings.HasPrefix(point, dir+"/") && (outermost == "" || !strings.HasPrefix(point, outermost+"/")) {
			outermost, err = point, errors.Join(err, unix.Unmount(point, unix.MNT_DETACH))
		}
	}
	return err
}

// PolicyText is a whole policy, of which body is all but the header.
func PolicyText(name, body string) string {
	return "apiVersion: palisade/v1\nname: " + name + "\n" + body
}

// WritePolicy replaces NAME.yaml in PolicyDir in one step, and returns its path.
func (h *Host) WritePolicy(name, body string) string {
	h.t.Helper()
	file, draft := filepath.Join(h.PolicyDir, name+".yaml"), filepath.Join(h.PolicyDir, "."+name)
	harness.Must(h.t, errors.Join(os.WriteFile(draft, []byte(PolicyText(name, body)), 0o644), os.Rename(draft, file)))
	return file
}

// Until returns once done returns true, and ends the test if it never does.
func (h *Host) Until(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("still waiting for %s", what)
		}
	}
}
