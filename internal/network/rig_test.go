package network

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// space is a network namespace that a test made.
type space struct {
	testing.TB
	ns *os.File
}

func newSpace(t testing.TB) space {
	ns, err := namespace.New()
	must(t, err)
	t.Cleanup(func() { _ = ns.Close() })
	return space{t, ns}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s space) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.ns.Fd()) }

// ip runs commands of the ip tool.
func (s space) ip(commands ...string) {
	s.Helper()
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	var said strings.Builder
	cmd.Stderr = &said
	if err := namespace.Do(s.ns, cmd.Run); err != nil {
		s.Fatalf("ip %.200q: %v: %s", commands, err, &said)
	}
}

// leader starts a process in the namespace.
func (s space) leader() int {
	cmd := exec.Command("sleep", "600")
	must(s, namespace.Do(s.ns, cmd.Start))
	s.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	return cmd.Process.Pid
}

const sandboxMAC = "02:00:00:00:00:02"

// sandbox returns a namespace whose eth0 leads to the link called name.
func (s space) sandbox(name string) space {
	inner := newSpace(s.TB)
	s.ip("link add name "+name+" type veth peer name eth0 address "+sandboxMAC+" netns "+inner.path(), "link set dev "+name+" up")
	inner.ip("link set eth0 up", "address add 10.9.0.2/24 dev eth0", "address add fd09::2/64 dev eth0 nodad")
	return inner
}

// locate calls Locate as an agent in this namespace.
func (s space) locate(netns string, leader int, specs ...*api.LinkSpec) (found []Located, err error) {
	err = namespace.Do(s.ns, func() (err error) { found, err = Locate(netns, specs, leader); return err })
	for _, link := range found {
		s.Cleanup(func() { _ = link.Namespace.Close() })
	}
	return found, err
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// timesOpen counts this process's descriptors of the namespace, besides the test's own.
func (s space) timesOpen() int {
	name, _ := os.Readlink(s.path())
	entries, err := os.ReadDir("/proc/self/fd")
	must(s, err)
	count := -1
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == name {
			count++
		}
	}
	return count
}
