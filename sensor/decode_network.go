package sensor

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// decodeConnection gives event the body of a record of the network programs.
func decodeConnection(raw []byte, event *api.Event) error {
	r, _, err := split[bpf.NetworkConnectionRecord](raw)
	if err != nil {
		return err
	}
	endpoint := func(words [4]uint32, port uint16) *api.Endpoint {
		e := &api.Endpoint{}
		// An echo's identifier is no port.
		if r.Flow.Protocol == unix.IPPROTO_TCP || r.Flow.Protocol == unix.IPPROTO_UDP {
			e.Port = uint32(port)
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
	return nil
}
