package fleet

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// storm is two sandboxes whose denials all differ, and four sinks.
type storm struct {
	*world
	boxes     []*box
	receivers map[string]*receiver
	file      string
	// generated counts each sandbox's denials, and lookups those among them that are of names.
	generated      map[string]int
	total, lookups int
	// peak is the most memory that an agent has had, in KiB.
	peak int
}

func newStorm(t *testing.T) *storm {
	s := &storm{world: newWorld(t), receivers: map[string]*receiver{}, generated: map[string]int{}, file: filepath.Join(t.TempDir(), "events")}
	harness.Must(t, errors.Join(os.Mkdir(s.StateDir, 0o700), syscall.Mount("small", s.StateDir, "tmpfs", 0, "size=48m,mode=0700")))
	for _, kind := range []string{"otlp", "splunk", "elasticsearch"} {
		s.receivers[kind] = s.newReceiver(kind)
	}
	s.configure(fmt.Sprintf(`metrics: %s
spool: {maxBytes: 24MiB}
sinks:
  - {type: file, path: %s, maxBytes: 4GiB}
  - {type: otlp, url: %s}
  - {type: splunk, url: %s, tokenFile: %s/token, events: [connection]}
  - {type: elasticsearch, url: %s}
`, metricsAddress, s.file, s.receivers["otlp"].url, s.receivers["splunk"].url, harness.Tree(t, map[string]string{"token": "t"}), s.receivers["elasticsearch"].url))
	s.StartAgent()
	s.boxes = []*box{s.attach("one", "base"), s.attach("two", "base")}
	return s
}

// blow has each sandbox make half of so many denials. The addresses are for benchmarks, and no packet gets past its link.
func (s *storm) blow(count int, unfit bool) {
	for _, b := range s.boxes {
		harness.Must(s.t, b.Do(func() error {
			socket, err := net.ListenUDP("udp4", nil)
			if err != nil {
				return err
			}
			defer socket.Close()
			for i := 0; i < count/2 && err == nil; i++ {
				n := s.total
				var query []byte
				to := netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}), uint16(1000+n>>16))
				if n%20 == 1 {
					query, _ = new(dns.Msg).SetQuestion(fmt.Sprint("n", n, ".test."), dns.TypeA).Pack()
					to, s.lookups = netip.AddrPortFrom(netip.MustParseAddr(testbed.ServerA), 53), s.lookups+1
				} else if unfit && n%1000 == 0 {
					to = netip.AddrPortFrom(to.Addr(), unfitPort)
				}
				_, err = socket.WriteToUDPAddrPort(query, to)
				s.total, s.generated[b.ID] = n+1, s.generated[b.ID]+1
			}
			return err
		}))
	}
}

func (s *storm) measure() {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Agent().PID()))
	harness.Must(s.t, err)
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	peak, err := strconv.Atoi(strings.Fields(string(rest))[0])
	harness.Must(s.t, err)
	s.peak = max(s.peak, peak)
}

func (s *storm) kill() { s.measure(); s.KillAgent() }

func (s *storm) setDown(down bool) {
	for _, r := range s.receivers {
		r.down.Store(down)
	}
}

func counted(metrics map[string]float64, sink, outcome string) int {
	return int(metrics[fmt.Sprintf(`palisade_sink_events_total{kind="action",outcome=%q,sink=%q}`, outcome, sink)])
}

// calm returns the metrics once every sink has accounted for each denial, and has nothing left to send.
func (s *storm) calm() (metrics map[string]float64) {
	s.Until("the sinks to catch up", func() bool {
		time.Sleep(200 * time.Millisecond)
		metrics = s.metrics()
		for _, sink := range []string{"file", "otlp", "splunk", "elasticsearch"} {
			if counted(metrics, sink, "delivered")+counted(metrics, sink, "filtered")+counted(metrics, sink, "lost") < s.total ||
				metrics[fmt.Sprintf("palisade_sink_lag_seconds{sink=%q}", sink)] > 0 {
				return false
			}
		}
		return true
	})
	return metrics
}

// check compares what each receiver has with what the sandboxes did, and with the agent's own counts.
func (s *storm) check(metrics map[string]float64) map[string]*books {
	all := map[string]*books{"file": newBooks()}
	file, err := os.Open(s.file)
	harness.Must(s.t, err)
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if line := lines.Bytes(); bytes.HasSuffix(line, []byte("}}")) { // a kill can cut one short
			all["file"].enter(line)
		}
	}
	for name, r := range s.receivers {
		all[name] = r.books
	}
	for name, b := range all {
		b.mu.Lock()
		delivered, lost, filtered := b.delivered["one"]+b.delivered["two"], b.lost["one"]+b.lost["two"]+b.lost[""], counted(metrics, name, "filtered")
		s.t.Logf("%s: %d delivered + %d filtered + %d lost %v; %d repeats", name, delivered, filtered, lost, b.stages, b.repeats)
		if delivered+filtered+lost != s.total || delivered != counted(metrics, name, "delivered") || lost != counted(metrics, name, "lost") ||
			(filtered > 0) != (name == "splunk") || filtered > s.lookups {
			s.t.Errorf("%s doesn't add up to %d; the agent counts %d delivered and %d lost", name, s.total, counted(metrics, name, "delivered"), counted(metrics, name, "lost"))
		}
		// Only these two are always told which events were rejected, and filter none.
		for id, generated := range s.generated {
			if (name == "file" || name == "elasticsearch") && b.delivered[id]+b.lost[id] != generated {
				s.t.Errorf("%s: sandbox %s made %d, of which %d were delivered and %d lost", name, id, generated, b.delivered[id], b.lost[id])
			}
		}
		b.mu.Unlock()
	}
	return all
}

func TestAStormIsAccountedFor(t *testing.T) {
	const withRoom, maxKiB = 30_000, 128 << 10
	s := newStorm(t)
	s.blow(withRoom/3, false)
	s.setDown(true)
	s.blow(withRoom/3, false)
	s.kill()
	s.blow(withRoom/3, false)
	s.StartAgent()
	s.Until("the file to be ahead of the dead receivers", func() bool { return counted(s.metrics(), "file", "delivered") == withRoom })
	s.setDown(false)
	for name, b := range s.check(s.calm()) {
		if len(b.lost) > 0 {
			t.Errorf("%s lost events while there was room: %v", name, b.stages)
		}
	}

	filler := filepath.Join(s.StateDir, "filler")
	fill := func() {
		if err := os.WriteFile(filler, make([]byte, 48<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
	}
	restart := func() { s.kill(); s.StartAgent() }
	troubles := []func(){
		func() {}, restart, func() { s.setDown(true) }, s.kill, func() { s.StartAgent() }, func() { s.setDown(false) },
		fill, func() {}, restart, func() { harness.Must(t, os.Remove(filler)) },
	}
	each := (lab.Count(400_000, 1_000_000) - withRoom) / len(troubles)
	for _, trouble := range troubles {
		trouble()
		s.blow(each, true)
	}
	s.check(s.calm())
	if s.measure(); s.peak > maxKiB {
		t.Errorf("an agent took %d MiB", s.peak>>10)
	}
	t.Logf("%d denials; the most that an agent took was %d MiB", s.total, s.peak>>10)
}
