package nettest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/resolver"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// pinnedRig has an enforcer of its own, whose ring nothing reads.
type pinnedRig struct {
	*rig
	bpffs *os.File
	dir   string
}

func newPinnedRig(t *testing.T) *pinnedRig {
	r := &pinnedRig{rig: &rig{world: newWorld(t)}, bpffs: newBPFFS(t)}
	r.dir = fmt.Sprintf("/proc/self/fd/%d", r.bpffs.Fd())
	r.open(t)
	t.Cleanup(func() { bpf.Variant = ""; must(t, r.enforcer.Close()) })
	return r
}

// open makes the enforcer, and gives each sandbox its adopted self.
func (r *pinnedRig) open(t *testing.T, sandboxes ...*sandbox) {
	t.Helper()
	var err error
	r.enforcer, err = enforcer.New(enforcer.Options{PinDir: r.dir, RingBytes: 1 << 16})
	must(t, err)
	adopted := r.enforcer.Sandboxes()
	for _, s := range sandboxes {
		s.Sandbox = adopted[slices.IndexFunc(adopted, func(a *enforcer.Sandbox) bool { return a.Number() == s.Number() })]
	}
}

// pins lists the network's, with each build's name left out.
func (r *pinnedRig) pins(t *testing.T) (names []string) {
	must(t, fs.WalkDir(os.DirFS(r.dir), "v1/net", func(path string, entry fs.DirEntry, err error) error {
		if parts := strings.Split(path, "/"); err == nil && !entry.IsDir() {
			if parts[2] == "programs" {
				parts[3] = "build"
			}
			names = append(names, filepath.Join(parts[2:]...))
		}
		return err
	}))
	return names
}

// entries counts those of each pinned hash map.
func (r *pinnedRig) entries(t *testing.T) map[string]int {
	counts := map[string]int{}
	for _, name := range r.pins(t) {
		if strings.Contains(name, "/") {
			continue
		}
		m, err := ebpf.LoadPinnedMap(filepath.Join(r.dir, "v1/net", name), nil)
		must(t, err)
		if m.Type() == ebpf.Hash || m.Type() == ebpf.HashOfMaps {
			for key, _ := m.NextKeyBytes(nil); key != nil; key, _ = m.NextKeyBytes(key) {
				counts[name]++
			}
		}
		must(t, m.Close())
	}
	return counts
}

// expectEmpty fails unless nothing of any sandbox or link is left.
func (r *pinnedRig) expectEmpty(t *testing.T) {
	t.Helper()
	// The kernel takes a link apart after its namespace has gone, and an old diagram is deleted in the background.
	eventually(t, "nothing is left", func() bool {
		expectFaults(t, r.enforcer)
		return len(r.entries(t)) == 0 && !slices.ContainsFunc(r.pins(t), func(name string) bool {
			return strings.HasPrefix(name, "tcx/") || strings.HasPrefix(name, "flows/")
		})
	})
}

// serveAgain is what an agent does for a link after it has started.
func (s *sandbox) serveAgain(t *testing.T) *resolver.Relay {
	identity := s.Identity()
	withResolvers(&identity)
	relay, err := resolver.Start(identity, s.Sandbox)
	must(t, errors.Join(err, relay.Unavailable()))
	closeLater(t, relay)
	identity.RelayPorts = relay.Ports()
	must(t, s.GuardLink(identity))
	return relay
}

func (s *sandbox) programID(t *testing.T) ebpf.ProgramID {
	info, err := s.programOn(t, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS).Info()
	must(t, err)
	id, _ := info.ID()
	return id
}

const restartPolicy = `egress:
  allow:
    - {host: "**.a.test", ports: [80]}
    - {cidr: 192.0.2.10/32, ports: [8000]}
  deny:
    - {host: bad.a.test}
`

func TestRestartAndUpgradeKeepEverything(t *testing.T) {
	r := newPinnedRig(t)
	s := r.start(t, network.NewVeth, restartPolicy, withResolvers)
	isolated, ended := r.start(t, network.NewVeth, restartPolicy), r.start(t, network.NewVeth, restartPolicy)
	policy := s.rules(t, restartPolicy)
	s.setTerms(t, table.Terms{Policy: policy, Metered: true})
	must(t, errors.Join(isolated.Isolate(true), ended.CloseLinks()))
	relay, site, d := s.serveAgain(t), r.openSite(t), s.dialogue(t, v4)
	d.resolve(t, lookedUp, dns.TypeA, addressRecord(lookedUp, v4.good))
	p, pins := startProber(t, s), r.pins(t)
	if n := r.entries(t)["diagrams"]; n < 1 || n > 2 {
		t.Errorf("sandboxes with one policy, before and after a new host address, have %d diagrams", n)
	}

	for _, variant := range []string{"", "another build"} {
		before, sent := s.programID(t), s.traffic(t).Sent
		good, goodServer := site.call(t, s, v4.good, httpPort)
		bad, badServer := site.call(t, s, v4.good, httpPort)
		const head = "GET / HTTP/1.1\r\nHost: "
		carry(t, good, goodServer, head+"www.a")
		carry(t, bad, badServer, head+"bad.a")

		must(t, errors.Join(relay.Close(), r.enforcer.Close()))
		p.awaitRound(t)
		bpf.Variant = variant
		r.open(t, s, isolated, ended)
		p.awaitRound(t)
		query := question("across.a.test", dns.TypeA)
		d.forward(t, query)
		relay = s.serveAgain(t)
		must(t, isolated.GuardLink(isolated.Identity()))
		p.awaitRound(t)

		if upgraded := variant != ""; r.enforcer.Upgraded() != upgraded || (s.programID(t) != before) != upgraded {
			t.Errorf("for the variant %q, Upgraded is %t and the program went from %d to %d", variant, r.enforcer.Upgraded(), before, s.programID(t))
		}
		expectFaults(t, r.enforcer)
		if now := r.pins(t); !slices.Equal(now, pins) || s.programsOn(t) != 2 || s.traffic(t).Sent <= sent {
			t.Errorf("the link has %d programs and has sent %d after %d; the pins are %q, and were %q", s.programsOn(t), s.traffic(t).Sent, sent, now, pins)
		}
		d.deliver(t, replyTo(t, query))
		carry(t, good, goodServer, ".test\r\n\r\n")
		say(t, bad, ".test\r\n\r\n")
		expectResets(t, bad, badServer)
		if answer, err := askOver(connect(t, s.Namespace(), "tcp", v4.other, 53), question("bad.a.test", dns.TypeA)); err != nil || answer.Rcode != dns.RcodeNameError {
			t.Errorf("DNS over TCP gave %v, %v", answer, err)
		}
		must(t, isolated.setNetwork(policy))
		isolated.expectReach(t, false, v4.good)
		if err := ended.setNetwork(policy); err == nil {
			t.Error("a closed sandbox took new terms")
		}
	}

	// The pins of what is in force come back.
	must(t, os.RemoveAll(filepath.Join(r.dir, "v1/net")))
	if expectFaults(t, r.enforcer, "were missing"); !slices.Equal(r.pins(t), pins) {
		t.Errorf("the pins are %q, and were %q", r.pins(t), pins)
	}
	p.awaitRound(t)
	p.stop()

	// An attachment that went while no process ran is reported. Links whose namespace was never given again are unloaded too.
	must(t, errors.Join(relay.Close(), ended.Remove(), r.enforcer.Close()))
	s.stripLink(t)
	r.open(t, s)
	s.serveAgain(t)
	expectFaults(t, r.enforcer, "was missing", "was missing")
	s.expectReach(t, false, v4.other)
	must(t, r.enforcer.Unload())
	for _, each := range []*sandbox{s, isolated, ended} {
		each.expectReach(t, true, v4.other)
	}
	if n := s.programsOn(t) + isolated.programsOn(t); n != 0 {
		t.Errorf("%d programs are left", n)
	}
}

func TestWipedPinsAreMadeAnew(t *testing.T) {
	r := newPinnedRig(t)
	s := r.start(t, network.NewVeth, usualPolicy)
	serveStream(t, r.servers, v4.good, 8000)
	serveStream(t, r.servers, v4.other, 8000)
	must(t, errors.Join(r.enforcer.Close(), os.RemoveAll(filepath.Join(r.dir, "v1"))))
	r.open(t)
	fresh := r.newSandbox(t, usualPolicy)
	eventually(t, "the old programs are off", func() bool {
		must(t, fresh.GuardLink(s.Identity()))
		return s.programsOn(t) == 2
	})
	s.expectReach(t, true, v4.good)
	s.expectReach(t, false, v4.other)
}

// churnerVariable makes the test binary a churner, and holds its churn as JSON.
const churnerVariable = "PALISADE_TEST_CHURNER"

type churn struct {
	Variant string
	// Kept is the first sandbox's link, and Spare goes from one sandbox to the next.
	Kept, Spare table.Link
	Policies    [2]table.Network
}

// runChurner adopts the pins in descriptor 3, and changes all that it can until it is killed. It prints a line after each step.
func runChurner(text string) error {
	var c churn
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return err
	}
	bpf.Variant = c.Variant
	ns, err := namespace.Current()
	if err != nil {
		return err
	}
	c.Kept.Namespace, c.Spare.Namespace = ns, ns
	fmt.Println("started")
	e, err := enforcer.New(enforcer.Options{PinDir: "/proc/self/fd/3"})
	for i := 0; err == nil; i++ {
		fmt.Println("adopted")
		sandboxes := e.Sandboxes()
		for _, s := range sandboxes[1:] {
			err = errors.Join(err, s.Remove())
		}
		terms := []table.Terms{{Policy: c.Policies[i%2], Metered: i%3 == 0}}
		c.Kept.StreamIdle = time.Hour + time.Duration(i)
		spare, failed := e.NewSandbox()
		if failed != nil {
			return failed
		}
		err = errors.Join(err, sandboxes[0].SetTerms(terms), sandboxes[0].GuardLink(c.Kept), spare.SetTerms(terms), spare.GuardLink(c.Spare), spare.Isolate(true))
		if i%2 == 0 {
			err = errors.Join(err, spare.ReleaseLinks())
		}
	}
	return err
}

func TestKilledLoadersLeaveNoGap(t *testing.T) {
	r := newPinnedRig(t)
	s, spare := r.start(t, network.NewVeth, usualPolicy), r.link(t, network.NewTap)
	c := churn{Kept: s.Identity(), Spare: spare.Identity(), Policies: [2]table.Network{s.rules(t, only8000), s.rules(t, usualPolicy)}}
	c.Kept.Namespace, c.Spare.Namespace = nil, nil
	must(t, r.enforcer.Close())
	p, random := startProber(t, s), rand.New(rand.NewPCG(1, 2))
	for round := range 20 {
		c.Variant = fmt.Sprint(round / 3 % 2)
		text, err := json.Marshal(c)
		must(t, err)
		churner := exec.CommandContext(t.Context(), "/proc/self/exe")
		churner.Env, churner.Stderr, churner.ExtraFiles = append(os.Environ(), churnerVariable+"="+string(text)), os.Stderr, []*os.File{r.bpffs}
		output, err := churner.StdoutPipe()
		must(t, err)
		in(t, r.host, churner.Start)
		// The first round with each build is cut short while it upgrades.
		for lines, n := bufio.NewScanner(output), 0; n <= round%3; n++ {
			lines.Scan()
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		must(t, churner.Process.Kill())
		if _ = churner.Wait(); churner.ProcessState.Exited() {
			t.Fatalf("the churner failed in round %d", round)
		}
		p.awaitRound(t)
	}
	r.open(t, s)
	p.awaitRound(t)
	p.stop()
	for _, each := range r.enforcer.Sandboxes() {
		must(t, each.Remove())
	}
	must(t, errors.Join(s.Close(), spare.Close()))
	r.expectEmpty(t)
}
