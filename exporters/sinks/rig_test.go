package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/sensor"
)

// receiversVariable names the program of tools/receivers, for tests that have a network of their own.
const receiversVariable = "PALISADE_TEST_RECEIVERS"

func TestMain(m *testing.M) {
	if os.Getenv(receiversVariable) == "" {
		os.Exit(runApart())
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		panic(err)
	}
	m.Run()
}

// runApart runs the tests in a network namespace that has nothing but loopback.
func runApart() int {
	build := exec.Command("go", "tool", "-n", "receivers")
	build.Dir, build.Env, build.Stderr = "../../tools/receivers", append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	program, err := build.Output()
	if err == nil {
		tests := exec.Command("/proc/self/exe")
		tests.Args, tests.Env = os.Args, append(os.Environ(), receiversVariable+"="+strings.TrimSpace(string(program)))
		tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
		tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		err = tests.Run()
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// rig is a spool with sandboxes.
type rig struct {
	t *testing.T
	Source

	mu       sync.Mutex
	streams  []*sensor.Stream
	failures []string
}

func newRig(t *testing.T, options spool.Options) *rig {
	dir := t.TempDir()
	stored, err := spool.Open(filepath.Join(dir, "spool"), options)
	must(t, err)
	t.Cleanup(func() { must(t, stored.Close()) })
	r := &rig{t: t}
	r.Source = Source{
		Spool: stored, Dir: filepath.Join(dir, "sinks"), Start: stored.End(), Live: r.live, OnLoss: func(string, *api.Event) {},
		OnAttempt: func(_ string, err error) {
			if r.mu.Lock(); err != nil {
				r.failures = append(r.failures, err.Error())
			}
			r.mu.Unlock()
		},
	}
	return r
}

func (r *rig) live() (live []Standing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stream := range r.streams {
		if sandbox, tally := stream.Tally(); !stream.Ended() {
			live = append(live, Standing{sandbox, tally})
		}
	}
	return live
}

func (r *rig) sandbox(id string) *sensor.Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	stream := sensor.NewStream(&api.Sandbox{Id: id, Instance: id}, r.Spool.Append)
	r.streams = append(r.streams, stream)
	return stream
}

func denial(path string) *api.Event {
	file := &api.File{Operation: api.FileOperation_FILE_OPERATION_READ, Path: []byte(path)}
	return &api.Event{Verdict: &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_RULE}, Body: &api.Event_File{File: file}}
}

// deny gives a new sandbox a denial of each path.
func (r *rig) deny(id string, paths ...string) {
	stream := r.sandbox(id)
	for _, path := range paths {
		stream.Host(denial(path))
	}
	must(r.t, r.Spool.Flush())
}

// running is a sink at work.
type running struct {
	*Sink
	rig *rig
	// kill ends it with no last attempt.
	kill func()
}

func (r *rig) run(c config.Sink) running {
	r.t.Helper()
	c.Name, c.BatchWait = c.Type, time.Millisecond
	sink, err := Open(c, r.Source)
	must(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { sink.Run(ctx, ctx) })
	kill := sync.OnceFunc(func() { cancel(); working.Wait(); must(r.t, sink.Close()) })
	r.t.Cleanup(kill)
	return running{sink, r, kill}
}

// settles waits until it has accounted for so many events, and has nothing left to send.
func (s running) settles(events uint64) *api.SinkStatus {
	s.rig.t.Helper()
	var status *api.SinkStatus
	defer func() {
		if s.rig.t.Failed() {
			s.rig.t.Logf("the sink is at %v", status)
		}
	}()
	until(s.rig.t, fmt.Sprint(events, " events to be settled"), func() bool {
		status = s.Status()
		a, n := status.Actions, status.Notices
		return a.Delivered+a.Filtered+a.Lost+n.Delivered+n.Filtered+n.Lost >= events && status.WaitingSinceUnixNano == 0
	})
	return status
}

// failed waits for an attempt that fails for this cause.
func (r *rig) failed(cause string) {
	r.t.Helper()
	until(r.t, "a failure for "+cause, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.failures) > 4 && !strings.Contains(strings.Join(r.failures, "\n"), cause) {
			r.t.Fatalf("want a failure for %s, got %q", cause, r.failures)
		}
		return slices.ContainsFunc(r.failures, func(failure string) bool { return strings.Contains(failure, cause) })
	})
}

func secretFile(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(name, []byte(text+"\n"), 0o600))
	return name
}

// ports are given out in turn, as nothing else is in this network namespace.
var ports = func() chan int {
	free := make(chan int, 100)
	for i := range cap(free) {
		free <- 2000 + i
	}
	return free
}()

func freeAddress() (address, port string) {
	port = fmt.Sprint(<-ports)
	return "127.0.0.1:" + port, port
}

// output is what a server has printed.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// serve starts a server, and returns once it listens.
func serve(t *testing.T, address string, cmd *exec.Cmd) *output {
	t.Helper()
	var stdout, stderr output
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(t, cmd.Start())
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	t.Cleanup(func() {
		if err := cmd.Process.Kill(); !errors.Is(err, os.ErrProcessDone) {
			must(t, err)
		}
		if <-ended; t.Failed() {
			t.Logf("%s said:\n%.3000s\n%.3000s", cmd.Path, &stdout, &stderr)
		}
	})
	until(t, cmd.Path+" to listen", func() bool {
		select {
		case <-ended:
			t.Fatalf("%s has ended", cmd.Path)
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return &stdout
}
