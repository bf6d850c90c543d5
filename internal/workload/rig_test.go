package workload

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

const roleVariable = "PALISADE_TEST_ROLE"

// Keeps main on the first thread, which the role "headless" ends.
var _ = func() bool { runtime.LockOSThread(); return true }()

func TestMain(m *testing.M) {
	switch role, argument, _ := strings.Cut(os.Getenv(roleVariable), " "); role {
	case "":
		runtime.UnlockOSThread()
		os.Exit(m.Run())
	case "headless":
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	case "dial":
		conn, err := net.Dial("unix", argument)
		if err != nil {
			panic(err)
		}
		_, _ = io.Copy(io.Discard, conn)
	case "identify":
		conn, err := net.FileConn(os.NewFile(3, "peer"))
		if unixConn, ok := conn.(*net.UnixConn); ok {
			_, err = Identify(unixConn)
		}
		fmt.Print(err)
	case "find":
		host, err := NewHost()
		if err == nil {
			_, err = host.Find(0, argument)
		}
		fmt.Print(err)
	case "idle":
		time.Sleep(time.Hour)
	}
}

// rig is a cgroup that holds all of a test's processes.
type rig struct {
	testing.TB
	host *Host
	path string
	top  cgroup.Group
	dir  string // where scripts run
}

func newRig(t testing.TB) *rig {
	r := &rig{TB: t, dir: t.TempDir()}
	r.host = r.newHost()
	r.path = path.Join(r.host.cgroups.Own(), "palisade-test-"+rand.Text())
	var err error
	r.top, err = r.host.cgroups.Group(r.path)
	r.must(err)
	r.must(r.top.Create())
	t.Cleanup(func() { r.must(r.top.Kill()); r.must(r.top.Remove()) })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) newHost() *Host {
	host, err := NewHost()
	r.must(err)
	r.Cleanup(func() { r.must(host.Close()) })
	return host
}

func (r *rig) group(name string) cgroup.Group {
	r.must(os.MkdirAll(string(r.top.Child(name)), 0o755))
	return r.top.Child(name)
}

// start runs a command in a cgroup, and reaps it at the end of the test.
func (r *rig) start(group string, cmd *exec.Cmd) int {
	dir, err := os.Open(string(r.group(group)))
	r.must(err)
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	if cmd.Dir == "" {
		cmd.Dir = r.dir
	}
	r.must(cmd.Start())
	r.Cleanup(func() { r.must(r.top.Kill()); _ = cmd.Wait() })
	return cmd.Process.Pid
}

func (r *rig) shell(group, script string) int {
	return r.start(group, exec.Command("sh", "-c", script))
}

func (r *rig) role(role string) *exec.Cmd {
	self, err := os.Executable()
	r.must(err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

func (r *rig) keep(w *Workload, err error) *Workload {
	r.Helper()
	r.must(err)
	r.Cleanup(func() { r.must(w.Close()) })
	return w
}

func (r *rig) byPID(pid int) *Workload { return r.keep(r.host.Find(pid, "")) }

func (r *rig) byCgroup(name string) *Workload { return r.keep(r.host.Find(0, string(r.group(name)))) }

// restart opens a workload as the next agent would.
func (r *rig) restart(record Record) *Workload {
	text, err := json.Marshal(record)
	r.must(err)
	var stored Record
	r.must(json.Unmarshal(text, &stored))
	return r.keep(r.newHost().Open(stored))
}

func (r *rig) processes(group string) []int {
	pids, err := owners(r.top.Child(group))
	r.must(err)
	slices.Sort(pids)
	return pids
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never happened: %s", what)
		}
	}
}

func (r *rig) awaitCount(group string, count int) []int {
	r.Helper()
	var pids []int
	r.await(fmt.Sprint(count, " processes in ", group), func() bool { pids = r.processes(group); return len(pids) == count })
	return pids
}

func (r *rig) alive(w *Workload) bool {
	r.Helper()
	alive, err := w.Alive()
	r.must(err)
	return alive
}

// beating is a script that keeps adding to a file.
func beating(file string) string { return "while :; do echo >>" + file + "; sleep 0.01; done" }

func (r *rig) beats(file string) int64 {
	info, err := os.Stat(path.Join(r.dir, file))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (r *rig) awaitBeats(file string) {
	r.Helper()
	before := r.beats(file)
	r.await(file+" beats", func() bool { return r.beats(file) > before+5 })
}

// expectStill fails if the file "inside" grows while "bystander" does.
func (r *rig) expectStill() {
	r.Helper()
	before := r.beats("inside")
	r.awaitBeats("bystander")
	if after := r.beats("inside"); after != before {
		r.Fatalf("the workload ran on, from %d beats to %d", before, after)
	}
}

func (r *rig) expectNoPens() {
	r.Helper()
	if left, err := findPens(r.top); len(left) > 0 || err != nil {
		r.Errorf("pens are left: %v, %v", left, err)
	}
}
