package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// expectLink checks that the one link found lies in this namespace, and returns it.
func (s space) expectLink(found []Located, err error, want string) Located {
	s.Helper()
	if err != nil || len(found) != 1 {
		s.Fatalf("found %v, %v", found, err)
	}
	link, spec := found[0], found[0].Spec
	if got := fmt.Sprint(spec.Name, " ", spec.Mac, " ", spec.Addresses, spec.Gateways); got != want {
		s.Errorf("got %s, want %s", got, want)
	}
	must(s, namespace.Do(s.ns, func() error {
		device, err := net.InterfaceByName(spec.Name)
		if err == nil && (device.Index != link.Index || !namespace.Same(link.Namespace, s.ns)) {
			s.Errorf("found link %d of %s, want %d", link.Index, link.Namespace.Name(), device.Index)
		}
		return err
	}))
	return link
}

func TestLocateCompletesAVeth(t *testing.T) {
	const own = "out " + sandboxMAC + " [10.9.0.2 fd09::2] "
	routes := []string{"route add default via 10.9.0.1", "route add 10.8.0.0/16 via 10.9.0.9", "route add default via fd09::1"}
	addresses := []string{"address add 10.7.0.1/24 dev out", "address add 10.9.0.1/24 dev out", "address add fd09::1/64 dev out nodad"}
	for name, c := range map[string]struct {
		outside, inside []string
		want            string
	}{
		"routed":              {addresses, routes, own + "[10.9.0.1 fd09::1]"},
		"without routes":      {addresses, nil, own + "[10.9.0.1 fd09::1]"},
		"a link-local router": {addresses, []string{"route add default via fe80::1 dev eth0"}, own + "[10.9.0.1 fd09::1]"},
		"a bridge's port":     {[]string{"link add br0 type bridge", "link set out master br0"}, routes, own + "[10.9.0.1 fd09::1]"},
		"no gateway":          {nil, nil, own + "[]"},
		"with inner links":    {nil, []string{"link add br0 type bridge", "link add in0 type veth peer name in1"}, own + "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			host, agent := newSpace(t), newSpace(t)
			sandbox := host.sandbox("out")
			host.ip(c.outside...)
			sandbox.ip(c.inside...)
			leader, named := sandbox.leader(), &api.LinkSpec{Name: "out"}
			for _, locate := range []func() ([]Located, error){
				func() ([]Located, error) { return host.locate("", leader) },
				func() ([]Located, error) { return agent.locate("", leader) },
				func() ([]Located, error) { return agent.locate(sandbox.path(), leader) },
				func() ([]Located, error) { return host.locate("", leader, named) },
				func() ([]Located, error) { return host.locate("", 0, named) },
				func() ([]Located, error) { return agent.locate(host.path(), 0, named) },
			} {
				found, err := locate()
				link := host.expectLink(found, err, c.want)
				must(t, link.Namespace.Close())
				if len(link.Warnings) > 0 {
					t.Errorf("warnings: %q", link.Warnings)
				}
			}
			if open := host.timesOpen() + sandbox.timesOpen(); open > 0 {
				t.Errorf("%d descriptors of namespaces are left", open)
			}
		})
	}
}

func TestLocateTakesWhatIsGiven(t *testing.T) {
	host := newSpace(t)
	host.sandbox("out")
	host.ip("tuntap add tap0 mode tap", "address add 10.6.0.1/30 dev tap0")
	found, err := host.locate("", 0, &api.LinkSpec{Name: "out", Mac: "02:00:00:00:00:07", Addresses: []string{"10.9.0.7/24"}, Gateways: []string{"169.254.1.1"}})
	host.expectLink(found, err, "out 02:00:00:00:00:07 [10.9.0.7] [169.254.1.1]")
	found, err = host.locate("", host.leader(), &api.LinkSpec{Name: "tap0", Mac: sandboxMAC, Addresses: []string{"10.6.0.2"}})
	host.expectLink(found, err, "tap0 "+sandboxMAC+" [10.6.0.2] [10.6.0.1]")
}

func TestALinkIsLocatedByItsSpecWhileDown(t *testing.T) {
	host := newSpace(t)
	for _, create := range []func(string) (*Link, error){NewVeth, NewTap} {
		var link *Link
		must(t, namespace.Do(host.ns, func() (err error) { link, err = create(t.TempDir()); return err }))
		found, err := host.locate("", 0, link.Spec())
		must(t, err)
		got, want := found[0].Link, link.Identity()
		got.Namespace = want.Namespace
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		must(t, link.Close())
	}
}

func TestLocateWarnsOfWhatIsLeftOut(t *testing.T) {
	host := newSpace(t)
	sandbox := host.sandbox("out")
	host.ip("link add second type veth peer name eth1 netns " + sandbox.path())
	sandbox.ip("address add 10.5.0.2/24 dev eth1", "address add 10.9.0.3/24 dev eth0")
	leader := sandbox.leader()
	if found, err := host.locate("", leader); err != nil || len(found) != 2 {
		t.Errorf("of two links, found %v, %v", found, err)
	}
	for want, leader := range map[string]int{
		"not from its other address 10.9.0.3": leader, `"eth1" is not guarded`: leader, "doesn't lead to": host.leader(),
	} {
		found, err := host.locate("", leader, &api.LinkSpec{Name: "out"})
		must(t, err)
		if got := strings.Join(found[0].Warnings, "\n"); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLocateRefuses(t *testing.T) {
	host := newSpace(t)
	sandbox, tapped, leaky, bare := host.sandbox("out"), host.sandbox("out2"), host.sandbox("out3"), host.sandbox("out4")
	host.ip("tuntap add tap0 mode tap", "tuntap add tun0 mode tun", "link add br0 type bridge",
		"link add link br0 name side type macvlan", "link set side netns "+leaky.path())
	tapped.ip("tuntap add slirp mode tap")
	bare.ip("address flush dev eth0")
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(fifo, 0o600))
	type specs = []*api.LinkSpec
	for _, c := range []struct {
		netns  string
		leader int
		specs  specs
		want   string
	}{
		{"", host.leader(), nil, ErrSharesHostNetwork.Error()},
		{"", 0, nil, ErrNoProcess.Error()},
		{"", 1 << 30, nil, "examine the sandbox's process"},
		{"", tapped.leader(), nil, `"slirp" is a tap`},
		{"", leaky.leader(), nil, `"side" is of type macvlan`},
		{"", leaky.leader(), specs{{Name: "out3"}}, `"side" is of type macvlan`},
		{"", bare.leader(), nil, "has no IP address"},
		{sandbox.path(), sandbox.leader(), specs{{Name: "eth0"}}, "own end"},
		{sandbox.path(), 0, specs{{Name: "eth0"}}, "own end"},
		{fifo, 0, specs{{Name: "out"}}, "not a network namespace"},
		{"/proc/self/ns/mnt", 0, specs{{Name: "out"}}, "not a network namespace"},
		{"", 0, specs{{Name: "out"}, {Name: "missing"}}, "no such link"},
		{"", 0, specs{{Name: "out"}, {Name: "out"}}, "named twice"},
		{"", 0, specs{nil}, "1 to 15 characters"},
		{"", 0, specs{{Name: "out\x00x"}}, "1 to 15 characters"},
		{"", 0, make(specs, 17), "at most 16"},
		{"", 0, specs{{Name: "lo"}}, "loopback"},
		{"", 0, specs{{Name: "br0"}}, "of type bridge"},
		{"", 0, specs{{Name: "tun0"}}, "a tun device"},
		{"", 0, specs{{Name: "out", Mac: "ff:ff:ff:ff:ff:ff"}}, "Ethernet address"},
		{"", 0, specs{{Name: "out", Addresses: []string{"0.0.0.0"}}}, "IP address"},
		{"", 0, specs{{Name: "out", Gateways: []string{"10.9.0.1", "::ffff:10.9.0.3"}}}, "one family"},
		{"", 0, specs{{Name: "out", Addresses: []string{"10.9.0.1"}, Gateways: []string{"10.9.0.1"}}}, "also be its gateway"},
	} {
		if _, err := host.locate(c.netns, c.leader, c.specs...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if open := host.timesOpen(); open > 0 {
		t.Errorf("%d descriptors of the namespace are left", open)
	}
	if found, err := host.locate("", newSpace(t).leader()); found != nil || err != nil {
		t.Errorf("with only loopback, found %v, %v", found, err)
	}
}

func TestRelocateIgnoresNames(t *testing.T) {
	host := newSpace(t)
	host.sandbox("out")
	found, err := host.locate("", 0, &api.LinkSpec{Name: "out"})
	must(t, err)
	text, err := json.Marshal(found[0].Record)
	must(t, err)
	var record LinkRecord
	must(t, json.Unmarshal(text, &record))

	host.ip("link set out down", "link set out name renamed")
	host.sandbox("out")
	link, err := Relocate(record)
	must(t, err)
	if !namespace.Same(link.Namespace, host.ns) {
		t.Error("it is in another namespace")
	}
	must(t, link.Namespace.Close())
	if link.Namespace = found[0].Namespace; !reflect.DeepEqual(link, found[0].Link) {
		t.Errorf("got %+v, want %+v", link, found[0].Link)
	}

	earlier, unknown := record, record
	earlier.Cookie--
	unknown.Version++
	if _, err := Relocate(earlier); !errors.Is(err, ErrGone) {
		t.Errorf("an earlier namespace with this inode gave %v", err)
	}
	if _, err := Relocate(unknown); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("an unknown version gave %v", err)
	}
	host.ip("link delete renamed")
	if _, err := Relocate(record); !errors.Is(err, ErrGone) {
		t.Errorf("a deleted link gave %v", err)
	}
}

func FuzzSpec(f *testing.F) {
	f.Add(sandboxMAC, "10.0.0.2/24", "fd00::2", "::ffff:10.0.0.1")
	f.Fuzz(func(t *testing.T, mac, first, second, gateway string) {
		link, err := parseSpec(&api.LinkSpec{Mac: mac, Addresses: []string{first, second}, Gateways: []string{gateway}})
		want := link
		if err != nil {
			want = table.Link{}
		}
		if got, err := parseSpec(specOf("x", link)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
	})
}

// BenchmarkLocate500 finds 500 sandboxes' links at once, among 1,000.
func BenchmarkLocate500(b *testing.B) {
	host := newSpace(b)
	var leaders []int
	for i := range 500 {
		name := fmt.Sprint("out", i)
		leaders = append(leaders, host.sandbox(name).leader())
		host.ip("address add 10.9.0.1/32 dev "+name, fmt.Sprintf("tuntap add tap%d mode tap", i))
	}
	for name, locate := range map[string]func(int) ([]Located, error){
		"discovered": func(i int) ([]Located, error) { return Locate("", nil, leaders[i]) },
		"named":      func(i int) ([]Located, error) { return Locate("", []*api.LinkSpec{{Name: fmt.Sprint("out", i)}}, 0) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var all sync.WaitGroup
				for i := range leaders {
					all.Go(func() {
						err := namespace.Do(host.ns, func() error {
							found, err := locate(i)
							if err != nil {
								return err
							}
							return found[0].Namespace.Close()
						})
						if err != nil {
							b.Error(err)
						}
					})
				}
				all.Wait()
			}
		})
	}
}
