// Package harness runs the real palisade binary for tests, in a network
// namespace, a cgroup and a state directory that belong to one test.
//
// A package that uses it passes Binaries to lab.Main.
package harness

import (
	"crypto/rand"
	"errors"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// Binaries has lab.Main build what a Rig runs, and the actor.
func Binaries() lab.Option { return lab.WithBinaries("palisade", "palisade-guest", "actor") }

// Rig is one test's host. When the test ends, the rig fails it if a run left anything behind.
type Rig struct {
	// Net holds the namespace that runs start in, and the servers'.
	Net *testbed.Bed
	// StateDir is the runs' PALISADE_STATE_DIR.
	StateDir string

	t testing.TB
	// group holds palisade itself, and so the cgroups that it makes.
	group cgroup.Group
}

// New builds a rig.
func New(t testing.TB) *Rig {
	t.Helper()
	rig := &Rig{t: t, StateDir: t.TempDir()}
	cgroups, err := cgroup.Open()
	Must(t, err)
	t.Cleanup(func() { Must(t, cgroups.Close()) })
	rig.Net, err = testbed.New()
	Must(t, err)
	t.Cleanup(func() { Must(t, rig.Net.Close()) })
	rig.group, err = cgroups.Group(path.Join(cgroups.Own(), "palisade-test-"+rand.Text()))
	Must(t, err)
	Must(t, rig.group.Create())
	t.Cleanup(func() {
		if left := rig.Leftovers(); len(left) > 0 && !t.Failed() {
			t.Errorf("left behind: %q", left)
		}
		Must(t, errors.Join(rig.group.Kill(), rig.group.Remove(), rig.unmountPins()))
	})
	return rig
}

// Serve starts a web server, at one of the testbed's addresses, that answers with body.
func (r *Rig) Serve(address, body string) *testbed.Server {
	r.t.Helper()
	server, err := r.Net.Serve(address, body)
	Must(r.t, err)
	r.t.Cleanup(func() { Must(r.t, server.Close()) })
	return server
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tree makes a directory that anyone may enter, with these files and their parents.
func Tree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.Chmod(dir, 0o755))
	for name, content := range files {
		name = filepath.Join(dir, name)
		Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		Must(t, os.WriteFile(name, []byte(content), 0o755))
	}
	return dir
}

// BusyBox returns the bytes of a static BusyBox, which acts as the applet that its file is named after.
func BusyBox(t testing.TB) string {
	t.Helper()
	program, err := os.ReadFile(busyBoxPath(t))
	Must(t, err)
	return string(program)
}

func busyBoxPath(t testing.TB) string {
	t.Helper()
	path, _, err := initramfs.BusyBox()
	Must(t, err)
	return path
}

// Kernel returns the image of a cached guest kernel, such as "6.1".
func Kernel(t testing.TB, series string) string {
	t.Helper()
	kernel, err := initramfs.CachedKernel("guest-" + series)
	Must(t, err)
	return kernel.Image
}
