package foreign

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// silence is how long the agent lets a running guest say nothing.
const silence = 10 * time.Second

// The addresses of the two web servers. Every policy that grants anything grants only the first.
var (
	allowedAddress = net.JoinHostPort(testbed.ServerA, "80")
	deniedAddress  = net.JoinHostPort(testbed.ServerB, "80")
)

// Rig is a host with an agent, two web servers, and an orchestrator that uses one VMM.
type Rig struct {
	*daemon.Host
	vmm             VMM
	allowed, denied *testbed.Server
	// dir holds the image, and a directory for each VM.
	dir string
	// taps counts those that were made.
	taps byte
	// discovers is set while the agent looks for VMs.
	discovers bool
}

// New builds a rig. The first scenario starts its agent.
func New(t *testing.T, vmm VMM) *Rig {
	t.Helper()
	// A test's own temporary directory can be too long a path for a socket.
	dir, err := os.MkdirTemp("", "vms-")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, os.RemoveAll(dir)) })
	r := &Rig{Host: daemon.New(t), vmm: vmm, dir: dir}
	writeImage(t, dir)
	r.allowed, err = r.Net.Serve(allowedAddress, "allowed")
	harness.Must(t, err)
	r.denied, err = r.Net.Serve(deniedAddress, "denied")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, errors.Join(r.allowed.Close(), r.denied.Close())) })
	return r
}

// scenario runs a subtest, with an agent that discovers VMs or with one that doesn't.
func (r *Rig) scenario(t *testing.T, name string, discover bool, test func(*testing.T)) {
	if r.Agent() == nil {
		r.startAgent(t, discover)
	}
	r.step(t, name, func(t *testing.T) {
		if discover != r.discovers {
			r.StopAgent()
			r.startAgent(t, discover)
		}
		test(t)
	})
}

func (r *Rig) startAgent(t *testing.T, discover bool) {
	t.Helper()
	config := fmt.Sprintf("dns: [%s]\nsilence: %s\n", testbed.ServerA, silence)
	if discover {
		config += fmt.Sprintf("discover: [%s]\ndefaultPolicy: baseline\n", r.vmm.Kind())
	}
	harness.Must(t, os.WriteFile(r.ConfigFile, []byte(config), 0o644))
	r.StartAgent()
	r.discovers = discover
}

func (r *Rig) step(t *testing.T, name string, test func(*testing.T)) {
	r.Subtest(t, name, func(t *testing.T, _ *daemon.Host) { test(t) })
}

// matchPolicy writes a policy that discovery gives to this VM alone.
func (r *Rig) matchPolicy(vm *VM, body string) {
	r.WritePolicy(vm.name, fmt.Sprintf("match: {vmm: %s, vmm.cgroup: %q}\n%s", r.vmm.Kind(), vm.box.Cgroup, body))
}

// hostFile makes a file that anybody may use as a disk, and that belongs to no VM.
func (r *Rig) hostFile(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(r.dir, name)
	harness.Must(t, errors.Join(os.WriteFile(path, []byte(strings.Repeat("host", 1024)), 0o666), os.Chmod(path, 0o666)))
	return path
}
