package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const linkRecordVersion = 1

// ErrGone says that a link, or its network namespace, no longer exists.
var ErrGone = errors.New("the link is gone")

// LinkRecord leads back to a located link, and to no later one with its name.
type LinkRecord struct {
	Version int `json:"version"`
	// Inode and Hints find the namespace quickly, and Cookie tells it from a later one.
	Inode  uint64   `json:"namespaceInode"`
	Cookie uint64   `json:"namespaceCookie"`
	Hints  []string `json:"namespaceHints,omitempty"`
	Index  int      `json:"index"`
	Kind   string   `json:"kind"`

	MAC      net.HardwareAddr `json:"mac"`
	IPv4     netip.Addr       `json:"ipv4,omitzero"`
	IPv6     netip.Addr       `json:"ipv6,omitzero"`
	Gateway4 netip.Addr       `json:"gateway4,omitzero"`
	Gateway6 netip.Addr       `json:"gateway6,omitzero"`
}

func newLinkRecord(link table.Link, kind string) (LinkRecord, error) {
	cookie, err := cookieOf(link.Namespace)
	return LinkRecord{
		Version: linkRecordVersion, Inode: namespace.Inode(link.Namespace), Cookie: cookie, Hints: []string{link.Namespace.Name()},
		Index: link.Index, Kind: kind,
		MAC: link.MAC, IPv4: link.IPv4, IPv6: link.IPv6, Gateway4: link.Gateway4, Gateway6: link.Gateway6,
	}, err
}

// Relocate finds a link again, whatever it is called by now, or fails with
// ErrGone. How a tap is wired is read afresh. The caller closes the link's Namespace.
func Relocate(r LinkRecord) (table.Link, error) {
	if r.Version != linkRecordVersion {
		return table.Link{}, fmt.Errorf("the link's record has version %d, not %d: use the palisade that wrote it", r.Version, linkRecordVersion)
	}
	ns, err := findNamespace(r.Inode, r.Cookie, r.Hints...)
	if err != nil {
		return table.Link{}, err
	}
	if ns == nil {
		return table.Link{}, ErrGone
	}
	link := Located{Link: table.Link{
		Namespace: ns, Index: r.Index, MAC: r.MAC, IPv4: r.IPv4, IPv6: r.IPv6, Gateway4: r.Gateway4, Gateway6: r.Gateway6,
	}}
	if err := link.revisit(r.Kind); err != nil {
		return table.Link{}, errors.Join(err, ns.Close())
	}
	return link.Link, nil
}

func (l *Located) revisit(kind string) error {
	q, err := newQuery(l.Namespace)
	if err != nil {
		return err
	}
	defer q.close()
	device, err := q.linkAt(here, l.Index)
	if err == nil && isTap(device) {
		err = l.completeTap(q, device.Attrs())
	}
	if errors.Is(err, unix.ENODEV) || err == nil && device.Type() != kind {
		return ErrGone
	}
	return err
}

// findNamespace returns nil if the namespace is gone.
func findNamespace(inode, cookie uint64, hints ...string) (*os.File, error) {
	var unread error
	ns, err := namespace.Search(inode, hints, func(ns *os.File) bool {
		var found uint64
		found, unread = cookieOf(ns)
		return unread == nil && found == cookie
	})
	return ns, errors.Join(err, unread)
}

func cookieOf(ns *os.File) (cookie uint64, err error) {
	err = namespace.Do(ns, func() (err error) { cookie, err = namespace.Cookie(); return err })
	return cookie, err
}
