package summary

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// kind is a sort of access. Those that most often explain a failure come first:
// programs try many reads that they can do without.
type kind int

const (
	kindLookup kind = iota
	kindConnect
	kindExec
	kindWrite
	kindSyscall
	kindDevice
	kindRead
	kindAccept
	kindPacket
	kinds
)

var kindNames = [kinds]string{"lookup", "connect", "exec", "write", "syscall", "device", "read", "accept", "packet"}

// access is what a sandbox tried.
type access struct {
	kind kind
	// name is a path, a host name, an operation or a device; newName is a rename's or a link's.
	name, newName string
	directory     bool
	peer          netip.Addr
	protocol      uint32
	port          uint16
	truncated     bool
}

func accessOf(e *api.Event) access {
	var a access
	switch body := e.Body.(type) {
	case *api.Event_File:
		a = access{kind: kindWrite, name: string(body.File.GetPath()), newName: string(body.File.GetNewPath()), directory: body.File.GetDirectory()}
		if body.File.GetOperation() == api.FileOperation_FILE_OPERATION_READ {
			a.kind = kindRead
		}
		a.truncated = e.Truncated
	case *api.Event_Exec:
		// It is the arguments that get cut.
		a = access{kind: kindExec, name: string(body.Exec.GetPath())}
	case *api.Event_Syscall:
		a = access{kind: kindSyscall, name: body.Syscall.GetName()}
	case *api.Event_Device:
		d, name := body.Device.GetDevice(), "unknown"
		if d.GetGroup() != math.MaxUint32 {
			name = fmt.Sprint("iommu-group-", d.GetGroup())
		}
		a = access{kind: kindDevice, name: cmp.Or(d.GetAddress(), name)}
	case *api.Event_Lookup:
		a = access{kind: kindLookup, name: string(body.Lookup.GetName()), truncated: e.Truncated}
	case *api.Event_Connection:
		c := body.Connection
		a = access{kind: kindConnect, protocol: c.GetProtocol(), port: uint16(c.GetDestination().GetPort()), truncated: e.Truncated}
		peer := c.GetDestination()
		if c.GetInbound() {
			a.kind, peer = kindAccept, c.GetSource()
		} else {
			a.name = string(peer.GetHostname())
		}
		a.peer, _ = netip.AddrFromSlice(peer.GetIp())
		a.peer = a.peer.Unmap()
		if reason := e.Verdict.Reason; reason == api.Reason_REASON_SPOOFED || reason == api.Reason_REASON_BAD_PACKET {
			a.kind = kindPacket
		}
	}
	return a
}

// connection returns a flow that a rule could allow. A lookup doesn't say what
// it is for, so it stands for HTTPS.
func (a access) connection() (policies.Connection, bool) {
	if a.kind == kindLookup {
		return policies.Connection{Name: a.name, Flow: table.Flow{Transport: table.TCP, Port: 443}}, true
	}
	transport, ok := map[uint32]table.Transport{
		unix.IPPROTO_TCP: table.TCP, unix.IPPROTO_UDP: table.UDP, unix.IPPROTO_ICMP: table.ICMP, unix.IPPROTO_ICMPV6: table.ICMP,
	}[a.protocol]
	return policies.Connection{Name: a.name, Flow: table.Flow{Inbound: a.kind == kindAccept, Transport: transport, Peer: a.peer, Port: a.port}}, ok
}

var protocolNames = map[table.Transport]string{table.TCP: "tcp", table.UDP: "udp", table.ICMP: "icmp"}

func (a access) describe() string {
	switch {
	case a.newName != "":
		return shown(a.name) + " to " + shown(a.newName)
	case a.kind != kindConnect && a.kind != kindAccept && a.kind != kindPacket:
		return shown(a.name)
	}
	host := "an unknown address"
	if a.name != "" {
		host = shown(a.name)
	} else if a.peer.IsValid() {
		host = a.peer.String()
	}
	c, known := a.connection()
	protocol := protocolNames[c.Transport]
	switch {
	case a.kind == kindPacket:
		return "to " + host
	case !known:
		return fmt.Sprintf("%s (protocol %d)", host, a.protocol)
	case c.Transport == table.ICMP:
		return host + " (icmp)"
	case c.Inbound:
		return fmt.Sprintf("%s on port %d/%s", host, a.port, protocol)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(a.port))) + "/" + protocol
}

// shown quotes a sandbox's text unless it is one plain word, so that it can't pass for the words around it.
func shown(text string) string {
	if quoted := strconv.Quote(text); strings.Contains(cmp.Or(text, " "), " ") || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}
