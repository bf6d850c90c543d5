package guest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

// configureNetwork brings up the loopback interface, and the link if there is one.
func configureNetwork(config *api.HostMessage_Link) error {
	const loopbackIndex = 1
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	if config == nil {
		return nil
	}
	if err := configureLink(config); err != nil {
		return fmt.Errorf("configure the link %s: %w", net.HardwareAddr(config.Mac), err)
	}
	return nil
}

func configureLink(config *api.HostMessage_Link) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(links, func(link netlink.Link) bool { return bytes.Equal(link.Attrs().HardwareAddr, config.Mac) })
	if i < 0 {
		return errors.New("no such interface; a VM's kernel needs virtio_net")
	}
	link := links[i]
	if config.Mtu != 0 {
		if err := netlink.LinkSetMTU(link, int(config.Mtu)); err != nil {
			return fmt.Errorf("MTU %d: %w", config.Mtu, err)
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	for _, text := range config.Addresses {
		address, err := netlink.ParseAddr(text)
		if err == nil {
			address.Flags = unix.IFA_F_NODAD // the host chose it, so it is usable at once
			err = netlink.AddrReplace(link, address)
		}
		if err != nil {
			return fmt.Errorf("address %s: %w", text, err)
		}
	}
	for _, gateway := range config.Gateways {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: net.ParseIP(gateway), Flags: unix.RTNH_F_ONLINK}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("gateway %s: %w", gateway, err)
		}
	}
	return nil
}
