package resolver

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const dnsPort = 53

var errTooLong = errors.New("the message is too long")

// session is one connection of a sandbox, whose queries are answered in turn.
type session struct {
	kernel           Kernel
	dial             func(context.Context, netip.AddrPort) (net.Conn, error)
	client, resolver netip.AddrPort
}

func (s session) serve(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for range maxQueries {
		if conn.SetDeadline(time.Now().Add(clientWait)) != nil {
			return
		}
		wire, err := receive(conn, maxQueryBytes)
		if err != nil && !errors.Is(err, errTooLong) {
			return
		}
		// One that is too long is reported as unreadable, and has no answer.
		answer := s.answer(ctx, wire)
		if answer == nil || conn.SetDeadline(time.Now().Add(clientWait)) != nil || send(conn, answer) != nil {
			return
		}
	}
}

// answer returns nil for a message that can't be answered.
func (s session) answer(ctx context.Context, wire []byte) []byte {
	request, query := readQuery(wire)
	query.Client, query.Resolver = s.client, s.resolver
	verdict, err := s.kernel.JudgeQuery(query)
	switch {
	case request == nil:
		return nil
	case query.Malformed:
		return emptyAnswer(request, dns.RcodeFormatError)
	case err != nil:
		return emptyAnswer(request, dns.RcodeServerFailure)
	case verdict.Denied && !verdict.Audited:
		return emptyAnswer(request, dns.RcodeNameError)
	case query.Type == dns.TypeHTTPS || query.Type == dns.TypeSVCB:
		// These carry keys that hide a ClientHello's name, and addresses that grant nothing.
		return emptyAnswer(request, dns.RcodeSuccess)
	}
	answer, err := s.exchange(ctx, wire)
	if err == nil {
		err = s.grant(query.Name, request, answer)
	}
	if err != nil {
		return emptyAnswer(request, dns.RcodeServerFailure)
	}
	return answer
}

func (s session) grant(name string, request *dns.Msg, answer []byte) error {
	grants, err := readAnswer(request, answer)
	for _, g := range grants {
		if err := s.kernel.Grant(name, g.address, g.ttl); err != nil {
			return err
		}
	}
	return err
}

func (s session) exchange(ctx context.Context, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, resolverWait)
	defer cancel()
	conn, err := s.dial(ctx, s.resolver)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := send(conn, query); err != nil {
		return nil, err
	}
	return receive(conn, dns.MaxMsgSize)
}

func receive(conn io.Reader, limit uint16) ([]byte, error) {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length > limit {
		return nil, errTooLong
	}
	message := make([]byte, length)
	_, err := io.ReadFull(conn, message)
	return message, err
}

func send(conn io.Writer, message []byte) error {
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}
