// Package tasktest tests the task programs on real kernels, against a root
// workload that has every capability.
package tasktest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/sensor"
)

func TestMain(m *testing.M) {
	if pins := os.Getenv(upgraderVariable); pins != "" {
		upgrade(pins)
	}
	lab.Main(m, lab.WithBinaries("actor", "worker"), lab.WithDevices())
}

// kernel is one Enforcer for all the tests, as loading takes seconds under emulation.
var kernel = sync.OnceValues(func() (*enforcer.Enforcer, error) { return enforcer.New(enforcer.Options{RingBytes: 4 << 20}) })

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox is a confined cgroup. Its events wait in the ring until the test asks for them.
type sandbox struct {
	t        *testing.T
	enforcer *enforcer.Enforcer
	kernel   *enforcer.Sandbox
	policy   *policies.Policy
	cgroup   *os.File
}

func confine(t *testing.T, policy *policies.Policy) *sandbox {
	t.Helper()
	s := &sandbox{t: t, policy: policy}
	s.enforcer, s.kernel = newSandbox(t)
	var err error
	dir := fmt.Sprint("/sys/fs/cgroup/sandbox", s.kernel.Number())
	must(t, os.Mkdir(dir, 0o755))
	s.cgroup, err = os.Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, s.cgroup.Close()) })
	resolved := map[string]string{}
	for _, prefix := range policy.Prefixes() {
		if target, err := filepath.EvalSymlinks(prefix); err == nil {
			resolved[prefix] = target
		}
	}
	compiled, err := policy.Compile(resolved)
	must(t, err)
	must(t, s.kernel.Confine(enforcer.Scope{Cgroup: dir}, compiled))
	return s
}

// command prepares a program that starts inside the sandbox.
func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = "/", os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(s.cgroup.Fd())}
	return cmd
}

// actor starts the actor, and returns a function that has it take one action.
func (s *sandbox) actor(inherited ...*os.File) func(actor.Action) actor.Result {
	cmd := s.command(lab.Binary(s.t, "actor"))
	cmd.ExtraFiles = inherited
	return startActor(s.t, cmd)
}

func startActor(t *testing.T, cmd *exec.Cmd) func(actor.Action) actor.Result {
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		must(t, stdin.Close())
		must(t, cmd.Wait())
	})
	lines := bufio.NewReader(stdout)
	return func(action actor.Action) actor.Result {
		t.Helper()
		_, err := io.WriteString(stdin, action.Line())
		must(t, err)
		line, err := lines.ReadString('\n')
		must(t, err)
		result, err := actor.ParseResult(line)
		must(t, err)
		return result
	}
}

// events empties the ring, and returns the sandbox's events once they have
// passed validation. It fails if the kernel made any that didn't arrive.
func (s *sandbox) events() []ocsftest.Event {
	t := s.t
	t.Helper()
	var lines bytes.Buffer
	exporter := exporters.NewOCSF(&lines)
	identity := &api.Sandbox{Id: "test", PolicyName: s.policy.Name(), PolicyVersion: s.policy.Version()}
	stream := sensor.NewStream(identity, func(event *api.Event) { must(t, exporter.Export(event)) })
	stream.AddPolicy(s.policy.Tag(), s.policy.Name(), s.policy.Version(), s.policy.Rules())
	ring, err := sensor.NewRing(s.enforcer.Events())
	must(t, err)
	must(t, ring.Stop())
	var received uint64
	must(t, ring.Run(func(record sensor.Record) {
		if record.Sandbox != s.kernel.Number() {
			return
		}
		if age := time.Since(time.Unix(0, record.Event.GetTimeUnixNano())); age < -time.Second || age > time.Hour {
			t.Errorf("an event is %v old", age)
		}
		received++
		stream.Host(record.Event)
	}, nil))
	counts, err := s.kernel.Counts()
	must(t, err)
	if counts != (enforcer.Counts{Generated: received}) {
		t.Errorf("received %d records, but the kernel counts %+v", received, counts)
	}
	must(t, exporter.Flush())
	return ocsftest.Read(t, lines.Bytes())
}
