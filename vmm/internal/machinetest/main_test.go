package machinetest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/palisade-sandbox/palisade/vmm"
)

// programs holds copies of this program, under the names of the VMMs.
var programs string

func TestMain(m *testing.M) {
	standIns := map[string]func() error{string(vmm.Firecracker): firecracker, string(vmm.CloudHypervisor): cloudHypervisor}
	if run := standIns[filepath.Base(os.Args[0])]; run != nil {
		fmt.Println(run())
		os.Exit(1)
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		programs, err = os.MkdirTemp("", "vmms-")
	}
	defer func() { _ = os.RemoveAll(programs) }()
	for name := range standIns {
		if err == nil {
			err = os.WriteFile(filepath.Join(programs, name), self, 0o755)
		}
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is a VMM, with a directory and a network namespace of its own.
type process struct {
	*vmm.Machine
	t   *testing.T
	cmd *exec.Cmd
	dir string
}

func prepare(t *testing.T, program string, args ...string) *process {
	t.Helper()
	// A test's own directory can be too long a path for a socket.
	dir, err := os.MkdirTemp(programs, "vm")
	check(t, err)
	p := &process{t: t, cmd: exec.Command(program, args...), dir: dir}
	p.cmd.Dir, p.cmd.Env = dir, os.Environ()
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return p
}

func prepareStandIn(t *testing.T, kind vmm.Kind, args ...string) *process {
	t.Helper()
	return prepare(t, filepath.Join(programs, string(kind)), args...)
}

func (p *process) with(variable, value string) *process {
	p.cmd.Env = append(p.cmd.Env, variable+"="+value)
	return p
}

func (p *process) path(name string) string { return filepath.Join(p.dir, name) }

// start returns once a stand-in is ready, or at once for any other program.
func (p *process) start() *process {
	p.t.Helper()
	output, err := p.cmd.StdoutPipe()
	check(p.t, errors.Join(err, p.cmd.Start()))
	p.t.Cleanup(p.kill)
	if strings.HasPrefix(p.cmd.Path, programs) {
		if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
			p.t.Fatalf("the stand-in says %q", line)
		}
	}
	p.Machine, err = vmm.Open(p.cmd.Process.Pid)
	check(p.t, err)
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.cmd.Wait()
}

// ask makes a request of the socket "api", as the VM's orchestrator would.
func (p *process) ask(method, resource, body string) {
	p.t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", p.path("api"))
	}}
	request, err := http.NewRequest(method, "http://localhost"+resource, strings.NewReader(body))
	check(p.t, err)
	response, err := transport.RoundTrip(request)
	check(p.t, err)
	if check(p.t, response.Body.Close()); response.StatusCode != http.StatusNoContent {
		p.t.Fatalf("%s %s: %s", method, resource, response.Status)
	}
}

func (p *process) is(want vmm.State) {
	p.t.Helper()
	if got, err := p.State(p.t.Context()); got != want || err != nil {
		p.t.Fatalf("it is %s (%v), want %s", got, err, want)
	}
}

func (p *process) becomes(want vmm.State) {
	p.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if got, err := p.State(p.t.Context()); got == want && err == nil {
			return
		}
	}
	p.is(want)
}

// runs takes a VM that has not booted through booting, pausing and resuming, each twice.
func (p *process) runs() {
	p.t.Helper()
	ctx := p.t.Context()
	check(p.t, p.Pause(ctx))
	p.is(vmm.Created)
	for range 2 {
		check(p.t, errors.Join(p.Resume(ctx), p.Resume(ctx)))
		p.is(vmm.Running)
		check(p.t, errors.Join(p.Pause(ctx), p.Pause(ctx)))
		p.is(vmm.Paused)
	}
}

func (p *process) describe() vmm.Description {
	p.t.Helper()
	d, err := p.Describe(p.t.Context())
	check(p.t, err)
	return d
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
