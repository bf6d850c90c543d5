package nettest

import (
	"bufio"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// openingHarness compares what the kernel reads in an opening with what Go's servers do.
type openingHarness struct {
	*streamProbe
	reference *policies.ConnectionEvaluator
}

// Nearly every name is allowed, so that a misread one shows.
func newOpeningHarness(t testing.TB) *openingHarness {
	s := newRig(t).start(t, network.NewTap, strings.Replace(inspectPolicy, "**.a.test", "**", 1), withResolvers)
	return &openingHarness{s.lookUpGoodServer(t).streamProbe(t), s.policy.ConnectionEvaluator(policies.Host{})}
}

// deliver sends a stream in random segments, among them early ones and altered
// copies. It returns what a server would have if each byte's last copy won.
func (h *openingHarness) deliver(t testing.TB, port uint16, stream string, g generator) (received []byte, reset bool) {
	h.within(t, func() {
		c := h.open(1000, port)
		defer c.put(0, flagRST, "")
		longest := pick(g, 1+len(stream)/40, 1+len(stream)/3, 3000)
		for len(received) < len(stream) {
			at := len(received)
			if g.IntN(4) == 0 {
				at = g.IntN(min(len(stream), at+9))
			}
			data := []byte(stream[at:min(len(stream), at+1+g.IntN(min(longest, 3000)))])
			inOrder := at == len(received)
			if at < len(received) && g.IntN(2) == 0 {
				data[g.IntN(min(len(data), len(received)-at))] ^= 1
			}
			switch c.put(at, flagACK, string(data)) {
			case segmentReset:
				reset = true
				return
			case segmentDropped:
				if inOrder { // as after a CONNECT
					return
				}
			case segmentPassed:
				received = append(received, make([]byte, max(0, at+len(data)-len(received)))...)
				copy(received[at:], data)
			}
		}
		reset = c.put(len(stream), flagACK|flagFIN, "") == segmentReset
	})
	return received, reset
}

// lastName returns the name in the last event that has one.
func (h *openingHarness) lastName(t testing.TB) (name string) {
	counts, err := h.Counts()
	must(t, err)
	eventually(t, "the events arrive", func() bool {
		h.rig.mu.Lock()
		defer h.rig.mu.Unlock()
		events := h.rig.events[h.Number()]
		for _, e := range slices.Backward(events) {
			if name = string(e.GetConnection().GetDestination().GetHostname()); name != "" {
				break
			}
		}
		return len(events) >= int(counts.Generated)
	})
	return name
}

// goReads returns the authority that a Go server finds in a stream, if it takes the stream's first message.
func goReads(port uint16, stream string) (authority *url.URL, method string, ok bool) {
	if port == tlsPort {
		config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			authority, ok = &url.URL{Host: hello.ServerName}, true
			return nil, io.EOF
		}}
		_ = tls.Server(tape{from: strings.NewReader(stream), to: io.Discard}, config).Handshake() // it is stopped above
		return authority, "", ok
	}
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(stream)))
	if err != nil {
		return nil, "", false
	}
	return &url.URL{Host: request.Host}, request.Method, true
}

// check reports whether Go's server took what the kernel let through.
func (h *openingHarness) check(t testing.TB, port uint16, stream string, seed uint64) bool {
	t.Helper()
	received, reset := h.deliver(t, port, stream[:min(len(stream), 2*maxOpening)], generator{rand.New(rand.NewPCG(seed, 0))})
	authority, method, ok := goReads(port, string(received))
	if !ok {
		return false
	}
	name, host := h.lastName(t), authority.Hostname()
	if port == tlsPort {
		host = authority.Host
	}
	if reset || plainName(host) != name || (method == http.MethodConnect) != (port == proxyPort) {
		t.Fatalf("of %q the server got %q, which is a %s for %q; the kernel read %q (reset: %t)", stream, received, method, host, name, reset)
	}
	asked := policies.Connection{Flow: table.Flow{Transport: table.TCP, Port: port}, Name: host}
	if port == proxyPort {
		number, err := strconv.ParseUint(authority.Port(), 10, 16)
		must(t, err)
		asked.Port = uint16(number)
		if literal, err := netip.ParseAddr(name); err == nil {
			asked.Peer, asked.Name = literal, ""
		}
	}
	if h.reference.Decide(asked).Denied {
		t.Fatalf("of %q the server got %q, but the policy denies %+v", stream, received, asked)
	}
	return true
}

func fuzzOpenings(f *testing.F, port uint16, seeds []opening) {
	for i, o := range seeds {
		if len(o.text) < 2000 && (!lab.Inside() || i == 0) {
			f.Add([]byte(o.text), uint64(i))
		}
	}
	h := newOpeningHarness(f)
	f.Fuzz(func(t *testing.T, stream []byte, seed uint64) { h.check(t, port, string(stream), seed) })
}

func FuzzClientHello(f *testing.F) { fuzzOpenings(f, tlsPort, tlsOpenings()) }

func FuzzRequestHead(f *testing.F) { fuzzOpenings(f, httpPort, httpOpenings()) }

func FuzzConnect(f *testing.F) { fuzzOpenings(f, proxyPort, proxyOpenings()) }

func mutateOpening(g generator, o opening) string {
	switch {
	case o.port == tlsPort && g.IntN(2) == 0:
		return inRecords(mutateMessage(g.Rand, []byte(o.text[5:])), 1+g.IntN(300))
	case o.port != tlsPort && g.IntN(2) == 0:
		at := g.IntN(len(o.text))
		return o.text[:at] + pick(g, "\r\n", "\n", "\r", " ", "\t", ":", ".", "@", "/", "#", "%41", "0", "[", "]", "Z", "\r\nHost: other.test", "http://other.test") + o.text[at:]
	}
	return string(mutateMessage(g.Rand, []byte(o.text)))
}

func TestMutatedOpeningsAreReadAsGoReadsThem(t *testing.T) {
	rounds := sized(4000, 20)
	h, g := newOpeningHarness(t), generator{rand.New(rand.NewPCG(443, 80))}
	for _, all := range [][]opening{tlsOpenings(), httpOpenings(), proxyOpenings()} {
		all = slices.DeleteFunc(all, func(o opening) bool { return len(o.text) > 2000 })
		allowed, taken := slices.DeleteFunc(slices.Clone(all), opening.denied), 0
		for _, o := range allowed {
			// crypto/tls refuses a final dot.
			if _, _, ok := goReads(o.port, o.text); ok && !h.check(t, o.port, o.text, g.Uint64()) {
				t.Errorf("%q didn't reach the server", o.text)
			}
		}
		for range rounds {
			o := pick(g, pick(g, all, allowed, allowed)...)
			if h.check(t, o.port, mutateOpening(g, o), g.Uint64()) {
				taken++
			}
		}
		t.Logf("port %d: the server took %d of %d", all[0].port, taken, rounds)
		if taken < rounds/100 {
			t.Error("too few mutations are accepted for the comparison to mean much")
		}
	}
}
