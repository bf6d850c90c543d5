package nettest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const namesPolicy = `egress:
  allow:
    - {host: "**.a.test", ports: [8000]}
    - {host: other.test, ports: [8001]}
    - {host: inside.test, ports: [8000], private: true}
  deny:
    - {cidr: 198.18.9.0/24}
`

// takeNamed returns the connection events since the last take, each as "STATE NAME REASON".
func (s *sandbox) takeNamed(t testing.TB) (got []string) {
	for _, e := range s.take(t) {
		if c := e.GetConnection(); c != nil {
			words := strings.Fields(describe(e))
			got = append(got, strings.Join(slices.Concat(words[:1], strings.Fields(string(c.GetDestination().GetHostname())), words[3:]), " "))
		}
	}
	return got
}

// expectNamed fails unless exactly these come next.
func (s *sandbox) expectNamed(t testing.TB, want ...string) {
	t.Helper()
	var got []string
	eventually(t, fmt.Sprintf("there are the events %q", want), func() bool {
		got = append(got, s.takeNamed(t)...)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("events:\n got %q\nwant %q", got, want)
	}
}

// expectAmong is for flows that a delayed acknowledgement may end first, after which the sandbox is refused once more.
func (s *sandbox) expectAmong(t testing.TB, want ...string) {
	t.Helper()
	got := s.takeNamed(t)
	for _, text := range want {
		if !slices.Contains(got, text) {
			t.Errorf("%q is not among the events %q", text, got)
		}
	}
}

func TestNamesOpenAddresses(t *testing.T) {
	r := newRig(t)
	pool := r.servePool(t)
	serveStream(t, r.servers, netip.IPv6Unspecified(), 8001)
	s, neighbour := r.start(t, network.NewVeth, namesPolicy, withResolvers), r.start(t, network.NewVeth, namesPolicy, withResolvers)

	inBothFamilies(t, func(t *testing.T, f addressSet) {
		shared, d := pool.fresh(f), s.dialogue(t, f)
		s.expectReach(t, false, shared)
		s.expectNamed(t, "refused NEVER_LOOKED_UP")

		d.resolve(t, "other.test", addressType(shared), addressRecord("other.test", shared))
		s.expectReach(t, false, shared)
		s.expectNamed(t, "refused other.test WRONG_PORT")

		// Each name of an address opens its own ports.
		d.resolve(t, "www.a.test", addressType(shared), addressRecord("www.a.test", shared))
		for port, name := range map[uint16]string{8000: "www.a.test", 8001: "other.test"} {
			conn := connect(t, s.Namespace(), "tcp", shared, port)
			must(t, errors.Join(echo(conn), conn.Close()))
			s.expectNamed(t, "opened "+name+" RULE", "closed "+name)
		}
		neighbour.expectReach(t, false, shared)
		neighbour.expectNamed(t, "refused NEVER_LOOKED_UP")
	})

	t.Run("a denied range beats a name", func(t *testing.T) {
		must(t, s.Grant("www.a.test", addr("198.18.9.1"), time.Minute))
		s.expectReach(t, false, addr("198.18.9.1"))
		s.expectNamed(t, "refused www.a.test RULE")
	})

	t.Run("rebinding", func(t *testing.T) {
		serveStream(t, r.host, netip.IPv6Unspecified(), 8000)
		for _, f := range []addressSet{v4, v6} {
			t.Run(f.name, func(t *testing.T) {
				d := s.dialogue(t, f)
				for _, private := range []netip.Addr{f.host, neighbour.address(f)} {
					d.resolve(t, "rebound.a.test", addressType(private), addressRecord("rebound.a.test", private))
					s.expectReach(t, false, private)
					s.expectNamed(t, "refused rebound.a.test PRIVATE_ADDRESS")
				}
				d.resolve(t, "inside.test", addressType(f.host), addressRecord("inside.test", f.host))
				conn := connect(t, s.Namespace(), "tcp", f.host, 8000)
				must(t, errors.Join(echo(conn), conn.Close()))
				s.expectNamed(t, "opened inside.test RULE", "closed inside.test")
			})
		}
	})

	t.Run("audit mode", func(t *testing.T) {
		must(t, s.setNetwork(r.compile(t, loadPolicy(t, "mode: audit\n"+namesPolicy))))
		a := pool.fresh(v4)
		s.dialogue(t, v4).resolve(t, "unlisted.test", addressType(a), addressRecord("unlisted.test", a))
		s.expectReach(t, true, a)
		must(t, s.CloseLinks())
		s.expectNamed(t, "opened unlisted.test NO_RULE audited", "closed unlisted.test")
	})
}

func TestGrantsExpireAndFlowsKeepTheirNames(t *testing.T) {
	const grace = time.Second
	r := newRig(t)
	pool := r.servePool(t)
	patient := r.start(t, network.NewVeth, namesPolicy, withResolvers)
	s := r.start(t, network.NewVeth, namesPolicy, withResolvers, func(l *table.Link) { l.Grace = grace })
	serveStream(t, r.servers, netip.IPv6Unspecified(), 8001)
	brief, lasting := pool.fresh(v4), pool.fresh(v4)
	must(t, patient.Grant("www.a.test", brief, 0))
	must(t, s.Grant("www.a.test", lasting, time.Hour))
	must(t, s.Grant("www.a.test", lasting, 0)) // which doesn't shorten it

	// On a busy machine the grace period can pass before the connections are made.
	var kept, lost net.Conn
	eventually(t, "both names have a connection", func() bool {
		must(t, errors.Join(s.Grant("www.a.test", brief, 0), s.Grant("other.test", brief, 0)))
		var errs [2]error
		kept, errs[0] = dial(t, s.Namespace(), "tcp", brief, 8000)
		lost, errs[1] = dial(t, s.Namespace(), "tcp", brief, 8001)
		return errors.Join(errs[:]...) == nil
	})
	s.take(t)
	time.Sleep(grace)
	s.expectReach(t, false, brief)
	s.expectReach(t, true, lasting)
	s.expectNamed(t, "refused NEVER_LOOKED_UP", "opened www.a.test RULE")
	patient.expectReach(t, true, brief)
	must(t, errors.Join(echo(kept), echo(lost)))

	must(t, s.setNetwork(r.compile(t, loadPolicy(t, `egress: {allow: [{host: www.a.test, ports: [8000, 8001]}]}`))))
	must(t, echo(kept))
	expectCut(t, lost)
	s.expectAmong(t, "refused other.test NO_RULE", "closed other.test")
}

func TestNewPolicyJudgesWhatWasShown(t *testing.T) {
	r := newRig(t)
	servers := r.openSite(t)
	policy := func(hosts ...string) (text string) {
		for _, host := range hosts {
			text += fmt.Sprintf("{host: %s, ports: [80]}, ", host)
		}
		return "egress: {allow: [" + text + `{host: raw.test, ports: [443], inspect: none}], proxies: ["192.0.2.10:3128"]}`
	}
	s := r.start(t, network.NewVeth, policy("kept.test", "lost.test"), withResolvers)
	must(t, errors.Join(s.Grant("kept.test", v4.good, time.Hour), s.Grant("raw.test", v4.good, time.Hour)))
	type ends struct{ client, server net.Conn }
	open := func(port uint16, message string) (e ends) {
		e.client, e.server = servers.call(t, s, v4.good, port)
		carry(t, e.client, e.server, message)
		carry(t, e.server, e.client, requestHead("HTTP/1.1 200 OK"))
		carry(t, e.client, e.server, "more")
		return e
	}
	kept := []ends{open(httpPort, getFrom("kept.test")), open(proxyPort, connectTo("kept.test:80"))}
	lost := []ends{open(httpPort, getFrom("lost.test")), open(proxyPort, connectTo("lost.test:80"))}
	uninspected := open(tlsPort, "anything")
	s.take(t)

	must(t, s.setNetwork(r.compile(t, loadPolicy(t, strings.Replace(policy("kept.test"), ", inspect: none", "", 1)))))
	for _, e := range kept {
		carry(t, e.client, e.server, "after")
	}
	for _, e := range append(lost, uninspected) {
		expectCut(t, e.client)
	}
	s.expectAmong(t, "refused lost.test NAME_MISMATCH", "refused lost.test NO_RULE", "closed lost.test",
		"refused raw.test UNREADABLE_NAME", "closed raw.test")
}

func expectCut(t testing.TB, conn net.Conn) {
	t.Helper()
	if err := echo(conn); !errors.Is(err, unix.ECONNRESET) {
		t.Fatalf("a flow without a rule gave %v, want a reset", err)
	}
}
