package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.WithBinaries("palisade", "palisade-guest", "examples/orchestrator"), lab.OnlyNatively())
}

// The server echoes TCP on the first three ports, and counts UDP on the last.
const (
	server = testbed.ServerB

	open   = 7001 // the policy "base" allows it
	second = 7002
	third  = 7003
	sink   = 7009
)

// allow is the body of a policy that opens these TCP ports of the server.
func allow(ports ...int) string {
	body := "egress:\n  allow:\n"
	for _, port := range ports {
		body += fmt.Sprintf("    - {cidr: %s/32, ports: [%d]}\n", server, port)
	}
	return body
}

// These follow allow.
const (
	allowSink  = "    - {cidr: " + server + "/32, ports: [7009], protocol: udp}\n"
	allowNames = "    - {host: \"**.good.test\", ports: [7003]}\n"
)

// world is a host with servers. Its resolver gives every name the server's address.
type world struct {
	*daemon.Host
	t *testing.T
	// sunk counts the IP bytes that have reached the sink.
	sunk atomic.Int64
}

// newWorld has the policy "base", and no agent yet.
func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{Host: daemon.New(t), t: t}
	w.WritePolicy("base", allow(open))
	var sockets []io.Closer
	var serving sync.WaitGroup
	t.Cleanup(func() {
		for _, socket := range sockets {
			_ = socket.Close() // the resolver may have
		}
		serving.Wait()
	})
	harness.Must(t, w.Net.AmongServers(func() error {
		for _, port := range []int{open, second, third} {
			listener, err := net.Listen("tcp4", address(port))
			if err != nil {
				return err
			}
			sockets = append(sockets, listener)
			serving.Go(func() { echo(t, listener) })
		}
		counted, err1 := net.ListenPacket("udp4", address(sink))
		queries, err2 := net.ListenPacket("udp4", testbed.ServerA+":53")
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		sockets = append(sockets, counted, queries)
		serving.Go(func() { w.count(counted) })
		serving.Go(func() { _ = dns.ActivateAndServe(nil, queries, dns.HandlerFunc(answer)) }) // until the socket closes
		return nil
	}))
	return w
}

// start is newWorld with an agent, for a parallel test.
func start(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	w := newWorld(t)
	w.StartAgent()
	return w
}

func address(port int) string { return fmt.Sprint(server, ":", port) }

func echo(t *testing.T, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			// A flow that was cut never ends by itself.
			defer context.AfterFunc(t.Context(), func() { conn.Close() })()
			defer conn.Close()
			for data := make([]byte, 64); ; {
				n, err := conn.Read(data)
				if _, failure := conn.Write(data[:n]); err != nil || failure != nil {
					return
				}
			}
		}()
	}
}

const udpHeaders = 28

func (w *world) count(socket net.PacketConn) {
	for data := make([]byte, 2000); ; {
		n, _, err := socket.ReadFrom(data)
		if err != nil {
			return
		}
		w.sunk.Add(int64(n + udpHeaders))
	}
}

// manyAddresses is how many more the name many-N gets, from the range that is reserved for benchmarks.
const manyAddresses = 24

func answer(out dns.ResponseWriter, query *dns.Msg) {
	reply, name := new(dns.Msg).SetReply(query), query.Question[0].Name
	header := dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 300}
	reply.Answer, reply.Compress = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(server)}}, true
	var n int
	if _, err := fmt.Sscanf(name, "many-%d.", &n); err == nil {
		for i := range manyAddresses {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.IPv4(198, 18+byte(n>>11), byte(n>>3), byte(n<<5|i))})
		}
	}
	_ = out.WriteMsg(reply) // the client notices
}

// list describes the live sandboxes and the holds.
func (w *world) list() *api.ListResponse {
	w.t.Helper()
	list, err := w.Client.List(w.t.Context(), &api.ListRequest{})
	harness.Must(w.t, err)
	return list
}

// live returns the IDs of the live sandboxes.
func (w *world) live() (ids []string) {
	w.t.Helper()
	for _, s := range w.list().GetSandboxes() {
		ids = append(ids, s.GetSandbox().GetId())
	}
	return ids
}

// stored returns the events that request selects. It suits more of them than can be validated in good time.
func (w *world) stored(request *api.EventsRequest) (events []*api.Event) {
	w.t.Helper()
	for event, err := range w.Client.Events(w.t.Context(), request) {
		harness.Must(w.t, err)
		events = append(events, event)
	}
	return events
}
