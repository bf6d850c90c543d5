package resolver

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// These are as for the queries that the kernel reads.
const (
	maxQueryBytes = 1232
	headerBytes   = 12
	firstMetaType = 128
	dnssecOK      = 0x8000
	// A client's cookie, which the server's of 8 to 32 bytes may follow.
	clientCookie, maxCookie = 8, 40
)

// plainName matches the names that every parser spells alike.
var plainName = regexp.MustCompile(`^(\.|([A-Za-z0-9_-]+\.)+)$`)

// readQuery accepts only a query that has one reading, and no room for anything
// but its question. The message is nil if not even an error can be sent back.
func readQuery(wire []byte) (*dns.Msg, table.Query) {
	query := table.Query{Malformed: true}
	if len(wire) < headerBytes {
		return nil, query
	}
	m := new(dns.Msg)
	err := m.Unpack(wire)
	if len(m.Question) != 1 {
		m.Question = nil
	} else if query.Type = m.Question[0].Qtype; plainName.MatchString(m.Question[0].Name) {
		query.Name = strings.ToLower(strings.TrimSuffix(m.Question[0].Name, "."))
		query.Malformed = err != nil || !isPlain(m, wire)
	}
	if m.Response {
		return nil, query
	}
	return m, query
}

// isPlain writes the query afresh from the few fields that it may have. Anything else that it held shows as a difference.
func isPlain(m *dns.Msg, wire []byte) bool {
	question := m.Question[0]
	if t := question.Qtype; t == dns.TypeNone || t == dns.TypeOPT || t >= firstMetaType && t < dns.TypeANY {
		return false
	}
	plain := dns.Msg{
		MsgHdr:   dns.MsgHdr{Id: m.Id, RecursionDesired: m.RecursionDesired, AuthenticatedData: m.AuthenticatedData, CheckingDisabled: m.CheckingDisabled},
		Question: []dns.Question{{Name: question.Name, Qtype: question.Qtype, Qclass: dns.ClassINET}},
	}
	if given := m.IsEdns0(); given != nil {
		opt := plain.SetEdns0(given.UDPSize(), given.Hdr.Ttl&dnssecOK != 0).IsEdns0()
		if len(given.Option) == 1 && isCookie(given.Option[0]) {
			opt.Option = given.Option
		}
	}
	written, err := plain.Pack()
	return err == nil && bytes.Equal(written, wire)
}

func isCookie(option dns.EDNS0) bool {
	cookie, ok := option.(*dns.EDNS0_COOKIE)
	if !ok {
		return false
	}
	length := len(cookie.Cookie) / 2 // it is in hexadecimal
	return length == clientCookie || length >= 2*clientCookie && length <= maxCookie
}

// emptyAnswer has no records. Stub resolvers go on with their search lists only if recursion is said to be available.
func emptyAnswer(request *dns.Msg, rcode int) []byte {
	answer := new(dns.Msg).SetRcode(request, rcode)
	answer.RecursionAvailable = true
	if request.IsEdns0() != nil {
		answer.SetEdns0(maxQueryBytes, false)
	}
	wire, err := answer.Pack()
	if err != nil {
		return nil
	}
	return wire
}
