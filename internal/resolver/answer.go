package resolver

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// Limits on the answer section.
const (
	maxAliases   = 16
	maxAddresses = 1024
)

// grant is an address that the name that was asked leads to.
type grant struct {
	address netip.Addr
	ttl     time.Duration
}

// readAnswer returns the addresses at the end of the question's chain of
// aliases. Other records grant nothing, and nor does a faulty answer.
func readAnswer(request *dns.Msg, wire []byte) ([]grant, error) {
	var m dns.Msg
	if err := m.Unpack(wire); err != nil {
		return nil, err
	}
	asked := request.Question[0]
	if !m.Response || m.Id != request.Id || m.Opcode != dns.OpcodeQuery || len(m.Question) != 1 ||
		!strings.EqualFold(m.Question[0].Name, asked.Name) || m.Question[0].Qtype != asked.Qtype || m.Question[0].Qclass != asked.Qclass {
		return nil, errors.New("the answer is to another query")
	}
	if m.Rcode != dns.RcodeSuccess {
		return nil, nil
	}
	records := slices.DeleteFunc(m.Answer, func(r dns.RR) bool { return r.Header().Class != dns.ClassINET })
	name, ttl, err := followAliases(asked.Name, records)
	if err != nil {
		return nil, err
	}
	var grants []grant
	for _, record := range records {
		var bytes []byte
		switch r := record.(type) {
		case *dns.A:
			bytes = r.A.To4()
		case *dns.AAAA:
			bytes = r.AAAA
		default:
			continue
		}
		address, ok := netip.AddrFromSlice(bytes)
		if !ok {
			return nil, errors.New("an address record is empty")
		}
		if h := record.Header(); strings.EqualFold(h.Name, name) && (h.Rrtype == asked.Qtype || asked.Qtype == dns.TypeANY) {
			grants = append(grants, grant{address, min(ttl, lifetime(h))})
		}
	}
	if len(grants) > maxAddresses {
		return nil, errors.New("the answer has too many addresses")
	}
	return grants, nil
}

// followAliases returns the name that a chain ends at, and the least TTL along it. The order of the records doesn't matter.
func followAliases(name string, records []dns.RR) (string, time.Duration, error) {
	var aliases []*dns.CNAME
	for _, record := range records {
		if alias, ok := record.(*dns.CNAME); ok {
			aliases = append(aliases, alias)
		}
	}
	if len(aliases) > maxAliases {
		return "", 0, errors.New("the answer has too many aliases")
	}
	ttl := time.Duration(math.MaxInt64)
	for range len(aliases) + 1 {
		i := slices.IndexFunc(aliases, func(a *dns.CNAME) bool { return strings.EqualFold(a.Hdr.Name, name) })
		if i < 0 {
			return name, ttl, nil
		}
		name, ttl = aliases[i].Target, min(ttl, lifetime(&aliases[i].Hdr))
	}
	return "", 0, errors.New("the aliases form a circle")
}

// lifetime reads a TTL whose top bit is set as zero, as RFC 2181 has it.
func lifetime(h *dns.RR_Header) time.Duration {
	return time.Duration(max(int32(h.Ttl), 0)) * time.Second
}
