// Package testbed builds a small network with no way out, for the demo and the
// end-to-end tests: a namespace to start sandboxes in, wired to one that holds servers.
package testbed

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Addresses in the bed, from the range that is reserved for documentation.
const (
	// Gateway belongs to the namespace that commands start in.
	Gateway = "192.0.2.1"
	// ServerA and ServerB belong to the servers' namespace.
	ServerA = "192.0.2.10"
	ServerB = "192.0.2.66"
)

// Uplink is the name of the link between the two namespaces, at both ends.
const Uplink = "uplink"

// Bed is the pair of namespaces. They have no names, and end with their last user.
type Bed struct{ host, servers netns.NsHandle }

// New builds a bed. The servers have no route to any sandbox, so replies prove masquerading.
func New() (*Bed, error) {
	bed := &Bed{host: netns.None(), servers: netns.None()}
	err := onSpareThread(func() (err error) {
		if bed.servers, err = netns.New(); err != nil {
			return err
		}
		if bed.host, err = netns.New(); err != nil {
			return err
		}
		wire := netlink.NewVeth(netlink.NewLinkAttrs())
		wire.Name, wire.PeerName, wire.PeerNamespace = Uplink, Uplink, netlink.NsFd(bed.servers)
		if err := netlink.LinkAdd(wire); err != nil {
			return err
		}
		if err := raiseUplink(Gateway); err != nil {
			return err
		}
		// A new namespace inherits this from the machine, and a bed is the same everywhere.
		if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+Uplink+"/forwarding", []byte("0"), 0); err != nil {
			return err
		}
		if err := netns.Set(bed.servers); err != nil {
			return err
		}
		return raiseUplink(ServerA, ServerB)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("build the test network: %w", err), bed.Close())
	}
	return bed, nil
}

func raiseUplink(addresses ...string) error {
	link, err := netlink.LinkByName(Uplink)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		subnet := &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(24, 32)}
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet}); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// Start starts cmd in the gateway's namespace.
func (b *Bed) Start(cmd *exec.Cmd) error { return b.Do(cmd.Start) }

// Do calls f on a thread in the gateway's namespace.
func (b *Bed) Do(f func() error) error { return within(b.host, f) }

// Close lets go of the namespaces.
func (b *Bed) Close() error {
	var err error
	for _, handle := range []*netns.NsHandle{&b.host, &b.servers} {
		if handle.IsOpen() {
			err = errors.Join(err, handle.Close())
		}
	}
	return err
}

func within(namespace netns.NsHandle, f func() error) error {
	return onSpareThread(func() error {
		if err := netns.Set(namespace); err != nil {
			return err
		}
		return f()
	})
}

// onSpareThread lets f change its thread's network namespace. The thread goes
// back afterwards, or is discarded if it can't.
func onSpareThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			result <- err
			return
		}
		err = f()
		homeErr := netns.Set(home)
		if homeErr == nil {
			runtime.UnlockOSThread()
		}
		result <- errors.Join(err, homeErr, home.Close())
	}()
	return <-result
}
