package nettest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// openDevice opens a character device from inside ns, by a node of the test's own.
func openDevice(t *testing.T, ns *os.File, major, minor uint32) (file *os.File) {
	node := filepath.Join(t.TempDir(), "node")
	must(t, unix.Mknod(node, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor))))
	in(t, ns, func() (err error) { file, err = os.OpenFile(node, os.O_RDWR, 0); return err })
	closeLater(t, file)
	return file
}

// The network package tests the rest of this, on a kernel that need not have these drivers.
func TestTapsAreToldFromOtherDevices(t *testing.T) {
	ns := newNamespace(t)
	expect := func(files []*os.File, hint string, taps int, words ...string) {
		t.Helper()
		vmm := exec.Command("sleep", "600")
		vmm.ExtraFiles = files
		must(t, namespace.Do(ns, vmm.Start))
		defer func() { _ = vmm.Process.Kill(); _ = vmm.Wait() }()
		found, unguardable, err := network.LocateTaps(vmm.Process.Pid, []*api.LinkSpec{{Name: hint}})
		must(t, err)
		for _, l := range found {
			closeLater(t, l.Namespace)
		}
		if len(found) != taps || !slices.EqualFunc(unguardable, words, strings.Contains) {
			t.Errorf("found %d taps and %q, want %d and %q", len(found), unguardable, taps, words)
		}
	}
	tap := openTap(t, ns, "tap0")
	expect([]*os.File{tap}, "", 1)
	if !lab.Inside() {
		return
	}
	vhost := openDevice(t, ns, 10, 238)
	expect([]*os.File{tap, vhost}, "", 1)
	expect([]*os.File{vhost}, "tap0", 1)
	expect([]*os.File{vhost}, "", 0, "a vhost-net device")

	ip(t, ns, "link add link tap0 name side type macvtap")
	// Only a sysfs that is mounted in the namespace shows the device's numbers.
	var numbers []byte
	in(t, ns, func() (err error) {
		numbers, err = exec.Command("unshare", "-m", "sh", "-c", "mount -t sysfs sysfs /sys && cat /sys/class/macvtap/*/dev").Output()
		return err
	})
	var major, minor uint32
	_, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor)
	must(t, err)
	expect([]*os.File{openDevice(t, ns, major, minor), vhost}, "side", 0, `"side", a macvtap`)
}
