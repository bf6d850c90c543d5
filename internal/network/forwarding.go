package network

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// everyLink stands for a whole namespace where a link's index is expected.
const everyLink = 0

// forwarder is a forwarding switch that was off until a sandbox needed it.
type forwarder struct {
	family family
	index  int // of the link whose arriving packets it forwards, or everyLink
}

// startRouting masquerades sandboxes and has their replies forwarded. The
// caller holds the namespace's lock.
func startRouting() error {
	links, err := listLinks()
	if err != nil {
		return err
	}
	needed, err := neededForwarders(links)
	if err != nil {
		return err
	}
	all, err := ownForwarders()
	if err != nil {
		return err
	}
	for _, f := range needed {
		if !slices.Contains(all, f) {
			all = append(all, f)
		}
	}
	// The rules come first: they keep other traffic from being forwarded, and
	// they are the record of what to switch off again.
	if err := writeRules(all, links); err != nil {
		return err
	}
	for _, f := range needed {
		if err := f.set(links, "1"); err != nil {
			return err
		}
	}
	return nil
}

// stopRouting undoes startRouting if no sandbox's link is left. The caller
// holds the namespace's lock.
func stopRouting() error {
	links, err := listLinks()
	if err != nil || slices.ContainsFunc(links, isSandboxLink) {
		return err
	}
	all, err := ownForwarders()
	if err != nil {
		return err
	}
	for _, f := range all {
		if err := f.set(links, "0"); err != nil {
			return err
		}
	}
	return deleteRules()
}

// ownForwarders returns the switches that are on only for sandboxes. If the
// host has been made a router since, they are no longer ours to fence in or undo.
func ownForwarders() ([]forwarder, error) {
	all, err := recordedForwarders()
	return slices.DeleteFunc(all, func(f forwarder) bool {
		return f.index != everyLink && isOn(conf(f.family, "all", "forwarding"))
	}), err
}

func isSandboxLink(link netlink.Link) bool { return link.Attrs().Group == linkGroup }

// neededForwarders returns the switches that are off for links by which a reply may arrive.
func neededForwarders(links []netlink.Link) ([]forwarder, error) {
	routes, err := listRoutes()
	if err != nil {
		return nil, err
	}
	routed := map[forwarder]bool{}
	for _, route := range routes {
		to := destination(route)
		if !to.IsValid() || to.Addr().IsMulticast() || to.Addr().Is6() && to.Addr().IsLinkLocalUnicast() {
			continue
		}
		f := ipv4
		if route.Family == unix.AF_INET6 {
			f = ipv6
		}
		routed[forwarder{f, route.LinkIndex}] = true
		for _, hop := range route.MultiPath {
			routed[forwarder{f, hop.LinkIndex}] = true
		}
	}

	families := []family{ipv4}
	if isOff(conf(ipv6, "all", "forwarding")) {
		families = append(families, ipv6)
	}
	var needed []forwarder
	for _, link := range links {
		if isSandboxLink(link) || link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0 {
			continue
		}
		for _, family := range families {
			f := forwarder{family, link.Attrs().Index}
			switch {
			case !routed[f]:
			case family == ipv6 && !forwardsIPv6PerLink():
				needed = append(needed, forwarder{ipv6, everyLink})
			case isOff(f.path(link)):
				needed = append(needed, f)
			}
		}
	}
	return needed, nil
}

func (f forwarder) path(link netlink.Link) string {
	if f.family == ipv6 {
		return conf(ipv6, link.Attrs().Name, "force_forwarding")
	}
	return conf(ipv4, link.Attrs().Name, "forwarding")
}

func (f forwarder) set(links []netlink.Link, value string) error {
	if f.index == everyLink {
		return setIPv6Forwarding(value)
	}
	for _, link := range links {
		if link.Attrs().Index == f.index {
			return applyIfPresent(setting{f.path(link), value})
		}
	}
	return nil
}

// setIPv6Forwarding changes the namespace's switch and nothing else. By itself
// that write also turns each link from a host into a router, which ignores
// router advertisements, and it drops the default routes learnt from them
// unless accept_ra is 2. A link's own switch decides only that role.
func setIPv6Forwarding(value string) error {
	master := conf(ipv6, "all", "forwarding")
	if old, err := readSetting(master); err != nil || old == value {
		return err
	}
	devices, err := os.ReadDir(sysctlRoot + "ipv6/conf")
	if err != nil {
		return err
	}
	var keepRoutes, roles, acceptance []setting
	for _, device := range devices {
		if device.Name() == "all" {
			continue
		}
		path := conf(ipv6, device.Name(), "forwarding")
		if role, err := readSetting(path); err == nil {
			roles = append(roles, setting{path, role})
		}
		path = conf(ipv6, device.Name(), "accept_ra")
		if accepts, _ := readSetting(path); accepts == "1" && device.Name() != "default" {
			keepRoutes, acceptance = append(keepRoutes, setting{path, "2"}), append(acceptance, setting{path, "1"})
		}
	}
	if err = applyIfPresent(keepRoutes...); err == nil {
		err = apply(setting{master, value})
	}
	return errors.Join(err, applyIfPresent(roles...), applyIfPresent(acceptance...))
}

// applyIfPresent is apply for links that others own, and may delete at any time.
func applyIfPresent(settings ...setting) error {
	var errs []error
	for _, s := range settings {
		if err := apply(s); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
