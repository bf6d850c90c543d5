package sensor

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// decodeNetwork gives event the body of a record of the network programs, and returns its echo identifier.
func decodeNetwork(raw []byte, event *api.Event) (echo uint16, err error) {
	r, text, err := split[bpf.NetworkConnectionRecord](raw)
	if err != nil {
		return 0, err
	}
	if int(r.NameLen) > len(text) {
		return 0, fmt.Errorf("a record has %d bytes of text but claims %d", len(text), r.NameLen)
	}
	var name []byte
	if r.NameLen != 0 {
		name = bytes.Clone(text[:r.NameLen])
	}
	endpoint := func(words [4]uint32, port uint16) *api.Endpoint {
		e := &api.Endpoint{}
		// An echo's identifier is no port.
		if r.Flow.Protocol == unix.IPPROTO_TCP || r.Flow.Protocol == unix.IPPROTO_UDP {
			e.Port = uint32(port)
		} else {
			echo |= port // the other end's is 0
		}
		for i, word := range words {
			if r.Addressed != 0 && (i == 0 || r.Flow.Ipv6 != 0) {
				e.Ip = binary.NativeEndian.AppendUint32(e.Ip, word)
			}
		}
		return e
	}
	c := &api.Connection{
		State:       api.ConnectionState(r.State),
		Inbound:     r.Inbound != 0,
		Protocol:    uint32(r.Flow.Protocol),
		Source:      endpoint(r.Flow.Local.Words, r.Flow.LocalPort),
		Destination: endpoint(r.Flow.Remote.Words, r.Flow.RemotePort),
	}
	if bpf.EventsRecordKind(r.Header.Kind) == bpf.EventsRecordKindRECORD_LOOKUP {
		event.Body = &api.Event_Lookup{Lookup: &api.Lookup{
			Name: name, Type: uint32(r.QueryType), Protocol: c.Protocol, Source: c.Source, Resolver: c.Destination,
		}}
		return 0, nil
	}
	c.Destination.Hostname = name
	if c.Inbound {
		c.Source, c.Destination = c.Destination, c.Source
	}
	if c.State == api.ConnectionState_CONNECTION_STATE_CLOSED {
		const out, in = bpf.NetworkDirectionFROM_SANDBOX, bpf.NetworkDirectionTO_SANDBOX
		c.Traffic = &api.Traffic{
			BytesOut: r.Traffic.Bytes[out], BytesIn: r.Traffic.Bytes[in],
			PacketsOut: r.Traffic.Packets[out], PacketsIn: r.Traffic.Packets[in],
		}
	}
	event.Body = &api.Event_Connection{Connection: c}
	return echo, nil
}
