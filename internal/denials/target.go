// Package denials says what a denial was about, and counts the distinct targets of a sandbox's denials.
package denials

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

// Target returns a key that the denials of one kind of access to one thing
// share, whichever process met them. It is false for an event that isn't a
// denial or a kill, audited or not. The key holds the sandbox's own bytes.
func Target(e *api.Event) (key string, ok bool) {
	if !isDenial(e) {
		return "", false
	}
	switch body := e.GetBody().(type) {
	case *api.Event_File:
		return fileTarget(body.File), true
	case *api.Event_Exec:
		return "exec " + string(body.Exec.GetPath()), true
	case *api.Event_Syscall:
		return "syscall " + body.Syscall.GetName(), true
	case *api.Event_Device:
		return fmt.Sprint("device ", body.Device.GetDevice().GetGroup()), true
	case *api.Event_Lookup:
		return lookupTarget(string(body.Lookup.GetName())), true
	case *api.Event_Connection:
		return connectionTarget(body.Connection, e.GetVerdict().GetReason()), true
	}
	return "", false
}

func isDenial(e *api.Event) bool {
	action := e.GetVerdict().GetAction()
	return action == api.Action_ACTION_DENY || action == api.Action_ACTION_KILL
}

func lookupTarget(name string) string { return "lookup " + name }

func fileTarget(f *api.File) string {
	switch {
	case f.GetOperation() == api.FileOperation_FILE_OPERATION_READ:
		return "read " + string(f.GetPath())
	case len(f.GetNewPath()) > 0:
		return "move " + string(f.GetPath()) + "\x00" + string(f.GetNewPath())
	}
	return "write " + string(f.GetPath())
}

// connectionTarget prefers a peer's name, as a client tries each of its addresses.
func connectionTarget(c *api.Connection, reason api.Reason) string {
	if reason == api.Reason_REASON_SPOOFED || reason == api.Reason_REASON_BAD_PACKET {
		return "packet " + reason.String()
	}
	verb, peer := "connect", c.GetDestination()
	if c.GetInbound() {
		verb, peer = "accept", c.GetSource()
	}
	host := string(peer.GetHostname())
	if address, ok := netip.AddrFromSlice(peer.GetIp()); ok && host == "" {
		host = address.Unmap().String()
	}
	if c.GetProtocol() == unix.IPPROTO_TCP || c.GetProtocol() == unix.IPPROTO_UDP {
		host = net.JoinHostPort(host, strconv.FormatUint(uint64(c.GetDestination().GetPort()), 10))
	}
	return fmt.Sprintf("%s %d %s", verb, c.GetProtocol(), host)
}
