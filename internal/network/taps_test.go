package network

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const tunNode = "/dev/net/tun"

// attach opens a queue of a tap or a tun device, which it makes if need be.
func (s space) attach(node, name string, flags uint16) (queue *os.File) {
	must(s, namespace.Do(s.ns, func() (err error) { queue, err = os.OpenFile(node, os.O_RDWR, 0); return err }))
	s.Cleanup(func() { _ = queue.Close() })
	if name != "" {
		request, err := unix.NewIfreq(name)
		must(s, err)
		request.SetUint16(flags | unix.IFF_NO_PI)
		must(s, unix.IoctlIfreq(int(queue.Fd()), unix.TUNSETIFF, request))
	}
	return queue
}

// holder starts a process in the namespace that is the only one to have the files open.
func (s space) holder(files ...*os.File) *exec.Cmd {
	cmd := exec.Command("sleep", "600")
	cmd.ExtraFiles = files
	must(s, namespace.Do(s.ns, cmd.Start))
	s.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	for _, file := range files {
		must(s, file.Close())
	}
	return cmd
}

func (s space) locateTaps(holder *exec.Cmd, hints ...*api.LinkSpec) (found []Located, unguardable []string) {
	s.Helper()
	must(s, namespace.Do(s.ns, func() (err error) { found, unguardable, err = LocateTaps(holder.Process.Pid, hints); return err }))
	for _, link := range found {
		s.Cleanup(func() { _ = link.Namespace.Close() })
	}
	return found, unguardable
}

func expectWords(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLocateTapsFindsWhatIsHeld(t *testing.T) {
	agent, jail, far := newSpace(t), newSpace(t), newSpace(t)
	jailsNode := filepath.Join(t.TempDir(), "node")
	must(t, unix.Mknod(jailsNode, unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200))))
	const many = unix.IFF_TAP | unix.IFF_MULTI_QUEUE
	vmm := jail.holder(
		jail.attach(jailsNode, "tap0", unix.IFF_TAP), far.attach(tunNode, "tap0", many), far.attach(tunNode, "tap0", many),
		jail.attach(tunNode, "moved", unix.IFF_TAP), jail.attach(tunNode, "", 0), jail.attach(tunNode, "tun0", unix.IFF_TUN),
	)
	jail.ip("link set moved netns "+far.path(), "tuntap add later mode tap", "link set later up", "tuntap add unnamed mode tap", "link add br0 type bridge")
	far.ip("link set moved name renamed")
	jail.holder(jail.attach(tunNode, "busy", unix.IFF_TAP))
	jail.ip("link set busy up")

	var hints []*api.LinkSpec
	for _, name := range []string{"later", "later", "renamed", "missing", "busy", "br0", "", "far too long for a name"} {
		hints = append(hints, &api.LinkSpec{Name: name})
	}
	found, unguardable := agent.locateTaps(vmm, append(hints, nil)...)
	expectWords(t, unguardable, `"tun0", which is a tun device`, `"busy", a tap that another process`, `"br0", which is of type bridge`)
	if len(found) != 4 {
		t.Fatalf("found %v", found)
	}
	for i, want := range []struct {
		space
		name string
	}{{jail, "tap0"}, {far, "tap0"}, {far, "renamed"}, {jail, "later"}} {
		want.expectLink(found[i:i+1], nil, want.name+"  [] []")
		again, err := Relocate(found[i].Record)
		must(t, err)
		if again.Unknown != (table.Unknown{MAC: true, IPv4: true, IPv6: true}) || again.Index != found[i].Index {
			t.Errorf("%s came back as %+v", want.name, again)
		}
		must(t, errors.Join(again.Namespace.Close(), found[i].Namespace.Close()))
	}
	if open := jail.timesOpen() + far.timesOpen(); open > 0 {
		t.Errorf("%d descriptors of namespaces are left", open)
	}

	// No copy of a descriptor is left to keep a tap.
	must(t, vmm.Process.Kill())
	_ = vmm.Wait()
	if _, err := Relocate(found[0].Record); !errors.Is(err, ErrGone) {
		t.Errorf("the tap of a process that has ended gave %v", err)
	}
	if _, _, err := LocateTaps(vmm.Process.Pid, nil); !errors.Is(err, unix.ESRCH) {
		t.Errorf("a process that has ended gave %v", err)
	}
}

func TestLocateTapsIsBounded(t *testing.T) {
	host := newSpace(t)
	var taps []*os.File
	for i := range maxLinks + 1 {
		taps = append(taps, host.attach(tunNode, fmt.Sprint("tap", i), unix.IFF_TAP))
	}
	found, unguardable := host.locateTaps(host.holder(taps...))
	if expectWords(t, unguardable, `"tap16", a tap beyond the 16`); len(found) != maxLinks {
		t.Errorf("found %d", len(found))
	}
}

func TestEarlierHintsWin(t *testing.T) {
	host := newSpace(t)
	found, _ := host.locateTaps(host.holder(host.attach(tunNode, "tap0", unix.IFF_TAP)),
		&api.LinkSpec{Name: "other", Mac: "02:00:00:00:00:07"},
		&api.LinkSpec{Name: "tap0", Mac: "nonsense", Addresses: []string{"10.6.0.2"}},
		&api.LinkSpec{Name: "tap0", Mac: sandboxMAC, Addresses: []string{"10.6.0.3", "fd06::2"}, Gateways: []string{"10.6.0.2"}},
		&api.LinkSpec{Name: "tap0", Mac: "02:00:00:00:00:08", Gateways: []string{"10.6.0.1"}},
	)
	link := host.expectLink(found, nil, "tap0 "+sandboxMAC+" [10.6.0.2 fd06::2] [10.6.0.1]")
	expectWords(t, link.Warnings, `"nonsense" is not`)
}

func TestWiringBoundsAnUnknownAddress(t *testing.T) {
	const bridge = "link add br0 type bridge\nlink set tap0 master br0\nlink set br0 up\naddress add 10.6.0.5/24 dev br0"
	for name, c := range map[string]struct {
		commands string
		given    []string
		want     string
	}{
		"bare":            {"", nil, "{true true true} [] [] [10.8.0.1/32] switched"},
		"routed":          {"address add 10.6.0.1/30 dev tap0", nil, "{true true true} [10.6.0.1] [10.6.0.0/30] [10.6.0.1/32 10.6.0.3/32]"},
		"by a host route": {"route add 10.6.0.2 dev tap0", nil, "{true true true} [] [10.6.0.2/32] []"},
		"routed on":       {"address add 10.6.0.1/30 dev tap0\nroute add 10.7.0.0/16 via 10.6.0.2", nil, "{true true true} [10.6.0.1] [10.6.0.0/30] [10.6.0.1/32 10.6.0.3/32]"},
		"one given":       {"address add 10.6.0.1/30 dev tap0", []string{"10.6.0.2"}, "{true false false} [10.6.0.1] [] []"},
		"one of two":      {"address add 10.6.0.1/30 dev tap0", []string{"fd06::2"}, "{true true false} [10.6.0.1] [10.6.0.0/30] [10.6.0.1/32 10.6.0.3/32]"},
		"bridged":         {bridge, nil, "{true true true} [10.6.0.5] [10.6.0.0/24] [10.6.0.5/32 10.6.0.255/32] switched"},
		"bridged to a router": {
			bridge + "\nroute add default via 10.6.0.1", nil, "{true true true} [10.6.0.1] [10.6.0.0/24] [10.6.0.1/32 10.6.0.5/32 10.6.0.255/32] switched",
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := newSpace(t)
			vmm := host.holder(host.attach(tunNode, "tap0", unix.IFF_TAP))
			hint := &api.LinkSpec{Name: "tap0", Addresses: c.given}
			host.ip("link set lo up", "address add 10.8.0.1/32 dev lo", "link set tap0 up")
			early, _ := host.locateTaps(vmm, hint)
			host.ip(c.commands)
			found, _ := host.locateTaps(vmm, hint)
			l := found[0]
			got := fmt.Sprint(l.Unknown, l.Spec.GetGateways(), l.Subnets, l.Taken)
			if l.Switched {
				got += " switched"
			}
			if got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			// A tap that was found before it was wired comes back as it is now.
			var again table.Link
			must(t, namespace.Do(host.ns, func() (err error) { again, err = Relocate(early[0].Record); return err }))
			must(t, again.Namespace.Close())
			if again.Namespace = l.Namespace; !reflect.DeepEqual(again, l.Link) {
				t.Errorf("got  %+v\nwant %+v", again, l.Link)
			}
		})
	}
}

func TestCoverLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var given []netip.Prefix
		for range random.IntN(60) {
			a := netip.MustParseAddr(fmt.Sprintf([]string{"10.0.%d.%d", "fd00:%x::%x"}[random.IntN(2)], random.IntN(4), random.IntN(256)))
			given = append(given, netip.PrefixFrom(a, a.BitLen()-random.IntN(3)).Masked())
		}
		limit := 2 + random.IntN(30)
		got := cover(given, limit)
		if len(got) > limit || len(union(given)) <= limit && !slices.Equal(got, union(given)) {
			t.Fatalf("%v in %d gave %v", given, limit, got)
		}
		for _, p := range given {
			if !slices.ContainsFunc(got, func(wide netip.Prefix) bool { return wide.Bits() <= p.Bits() && wide.Contains(p.Addr()) }) {
				t.Fatalf("%v leaves out %s", got, p)
			}
		}
	}
}

// Whatever a VMM says, what is made of it is a spec that a user could have given.
func FuzzHints(f *testing.F) {
	f.Add(sandboxMAC, "10.0.0.2/24", "10.0.0.1", "10.0.0.1", "10.0.0.2")
	f.Fuzz(func(t *testing.T, mac, first, firstGateway, second, secondGateway string) {
		link, _ := mergeHints("x", []*api.LinkSpec{
			{Name: "x", Mac: mac, Addresses: []string{first}, Gateways: []string{firstGateway}},
			{Name: "x", Addresses: []string{second}, Gateways: []string{secondGateway}},
		})
		must(t, CheckSpec(specOf("x", link)))
	})
}
