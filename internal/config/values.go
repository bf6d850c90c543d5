package config

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// maxResolvers is as many as the C libraries read from resolv.conf.
const maxResolvers = 3

type resolver struct{ netip.Addr }

func (r *resolver) Parse(text string) error {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return errors.New("isn't an IPv4 or IPv6 address; write one with no port, such as 192.0.2.53")
	}
	r.Addr = address.Unmap()
	if r.IsLoopback() || r.IsUnspecified() || r.IsMulticast() {
		return errors.New("can't be reached from a sandbox; name a resolver by an address that other machines could use")
	}
	return nil
}

type resolvers []resolver

func (list resolvers) Check() error {
	switch n := len(list.distinct()); {
	case n == 0:
		return errors.New("is empty; list a resolver, or remove the key to use the host's")
	case n > maxResolvers:
		return fmt.Errorf("has more than the %d resolvers that a sandbox can use; remove some", maxResolvers)
	}
	return nil
}

// distinct stops one past maxResolvers.
func (list resolvers) distinct() []netip.Addr {
	var addresses []netip.Addr
	for _, r := range list {
		if len(addresses) <= maxResolvers && !slices.Contains(addresses, r.Addr) {
			addresses = append(addresses, r.Addr)
		}
	}
	return addresses
}

type group string

var groupPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,254}\$?$`)

func (g *group) Parse(text string) error {
	if !groupPattern.MatchString(text) {
		return errors.New("isn't a group; write one group's name or number")
	}
	*g = group(text)
	return nil
}

type directory string

func (d *directory) Parse(text string) error {
	if !isOwnPath(text) {
		return errors.New("isn't the absolute path of a directory of its own; write it like /sys/fs/bpf/palisade")
	}
	*d = directory(filepath.Clean(text))
	return nil
}

func isOwnPath(text string) bool {
	return filepath.IsAbs(text) && filepath.Clean(text) != "/" && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// minSpool is the least that a spool takes. It also catches a size whose unit was left out.
const minSpool = 64 << 10

type spoolSize strictyaml.Size

func (s *spoolSize) Parse(text string) error {
	if err := (*strictyaml.Size)(s).Parse(text); err != nil {
		return err
	}
	if *s < minSpool {
		return fmt.Errorf("is less than the smallest spool, %dKiB; write it with a unit, like 4GiB", minSpool>>10)
	}
	return nil
}
