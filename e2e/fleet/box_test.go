package fleet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// box is a sandbox with one idle process. The test sends its traffic for it.
type box struct {
	*daemon.Sandbox
	world   *world
	process *daemon.Process
}

// newBox makes one that isn't attached.
func (w *world) newBox(id string) *box {
	w.t.Helper()
	s := w.NewSandbox(id)
	return &box{Sandbox: s, world: w, process: s.Idle()}
}

// attach makes one under a policy, with labels.
func (w *world) attach(id, policy string, labels ...string) *box {
	w.t.Helper()
	b := w.newBox(id)
	var flags []string
	for _, label := range labels {
		flags = append(flags, "--label", label)
	}
	b.Attach(policy, flags...).Succeeds()
	return b
}

func (b *box) dial(network, to string) (conn net.Conn, err error) {
	err = b.Do(func() (err error) { conn, err = net.DialTimeout(network, to, daemon.Patience); return err })
	return conn, err
}

// exchange has the server echo a byte.
func exchange(conn net.Conn) error {
	data := []byte{1}
	err := conn.SetDeadline(time.Now().Add(daemon.Patience))
	if err == nil {
		_, err = conn.Write(data)
	}
	if err == nil {
		_, err = io.ReadFull(conn, data)
	}
	return err
}

// try has an exchange on a new flow.
func (b *box) try(port int) error {
	conn, err := b.dial("tcp", address(port))
	if err != nil {
		return err
	}
	defer conn.Close()
	return exchange(conn)
}

// reaches checks that of the server's ports, it can use these and is refused the others.
func (b *box) reaches(ports ...int) {
	b.world.t.Helper()
	for _, port := range []int{open, second, third} {
		var want error = syscall.ECONNREFUSED
		if slices.Contains(ports, port) {
			want = nil
		}
		if err := b.try(port); !errors.Is(err, want) {
			b.world.t.Fatalf("%s to port %d: got error %v, want %v", b.ID, port, err, want)
		}
	}
}

// refused reports whether a new flow to port is refused.
func (b *box) refused(port int) bool { return errors.Is(b.try(port), syscall.ECONNREFUSED) }

// flow is a connection that has carried data.
type flow struct {
	net.Conn
	box *box
}

func (b *box) connect(port int) flow {
	t := b.world.t
	t.Helper()
	conn, err := b.dial("tcp", address(port))
	harness.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	harness.Must(t, exchange(conn))
	return flow{conn, b}
}

func (f flow) goesOn() {
	f.box.world.t.Helper()
	if err := exchange(f); err != nil {
		f.box.world.t.Errorf("the flow of %s to %s has ended: %v", f.box.ID, f.RemoteAddr(), err)
	}
}

func (f flow) hasEnded() {
	f.box.world.t.Helper()
	if err := exchange(f); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		f.box.world.t.Errorf("the flow of %s to %s: got error %v, want a reset", f.box.ID, f.RemoteAddr(), err)
	}
}

var errNoSuchName = errors.New("NXDOMAIN")

func (b *box) lookUp(name string) error {
	conn, err := b.dial("udp", testbed.ServerA+":53")
	if err != nil {
		return err
	}
	defer conn.Close()
	client := dns.Client{Timeout: 5 * time.Second}
	var reply *dns.Msg
	// A busy resolver's socket can overflow, and clients ask again.
	for range 5 {
		if reply, _, err = client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: conn}); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	switch {
	case err != nil:
		return err
	case reply.Rcode == dns.RcodeNameError:
		return errNoSuchName
	case len(reply.Answer) == 0:
		return fmt.Errorf("no address for %s: %s", name, dns.RcodeToString[reply.Rcode])
	}
	return nil
}

// isSilenced checks that its link passes nothing, which shows as no answer at all.
func (b *box) isSilenced() {
	b.world.t.Helper()
	_ = b.Do(func() error {
		conn, err := net.DialTimeout("tcp", address(open), 300*time.Millisecond)
		if err == nil {
			conn.Close()
			b.world.t.Errorf("the link of %s still carries traffic", b.ID)
		}
		return nil
	})
}

func (b *box) status() *api.SandboxStatus {
	t := b.world.t
	t.Helper()
	response, err := b.world.Client.Inspect(t.Context(), &api.InspectRequest{Id: b.ID})
	harness.Must(t, err)
	return response.GetSandbox()
}

// The states that a box is found in.
const (
	running  = "running"
	frozen   = "frozen"
	isolated = "isolated"
	stopped  = "stopped"
)

// state judges by its cgroup, and by whether it can use the open port.
func (b *box) state() string {
	b.world.t.Helper()
	group, err := b.Group.State()
	harness.Must(b.world.t, err)
	switch {
	case !group.Populated:
		return stopped
	case group.Frozen:
		return frozen
	case b.refused(open):
		return isolated
	}
	return running
}

func are(want string, boxes ...*box) {
	for _, b := range boxes {
		b.world.t.Helper()
		if got := b.state(); got != want {
			b.world.t.Fatalf("%s is %s, want %s", b.ID, got, want)
		}
	}
}
