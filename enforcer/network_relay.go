package enforcer

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// JudgeQuery has the kernel judge and report a query that came over TCP, so
// that it meets the policy in force, and its event is numbered like any other.
func (s *Sandbox) JudgeQuery(q table.Query) (table.Verdict, error) {
	errand := bpf.RelayErrand{Type: q.Type}
	errand.Flow.Local.Words, errand.Flow.LocalPort = words(q.Client.Addr()), q.Client.Port()
	errand.Flow.Remote.Words, errand.Flow.RemotePort = words(q.Resolver.Addr()), q.Resolver.Port()
	errand.Flow.Protocol, errand.Flow.Ipv6 = unix.IPPROTO_TCP, uint8(family(q.Resolver.Addr()))
	if q.Malformed {
		errand.Malformed = 1
	}
	leaf, err := s.runErrand(q.Name, &errand, bpf.RelayProgJudgeRelayed)
	if err != nil {
		return table.Verdict{Denied: true}, fmt.Errorf("judge a query of sandbox %d: %w", s.number, err)
	}
	return table.Edge(leaf).Verdict(), nil
}

// Grant notes that the sandbox resolved a name, in lower case and with no final
// dot, to an address. The policy decides what that opens, for ttl and the grace period.
func (s *Sandbox) Grant(name string, address netip.Addr, ttl time.Duration) error {
	var errand bpf.RelayErrand
	errand.Grant.Address.Words, errand.Grant.Ipv6 = words(address), family(address)
	errand.Grant.Ttl = uint32(min(max(ttl/time.Second, 0), math.MaxUint32))
	failed, err := s.runErrand(name, &errand, bpf.RelayProgGrantRelayed)
	if err == nil && failed != 0 {
		err = errors.New("the kernel could not store it")
	}
	if err != nil {
		return fmt.Errorf("grant %s to sandbox %d: %w", address, s.number, err)
	}
	return nil
}

func (s *Sandbox) runErrand(name string, errand *bpf.RelayErrand, program string) (uint32, error) {
	const maxName = 253
	if len(name) > maxName {
		return 0, fmt.Errorf("the name is longer than %d bytes", maxName)
	}
	errand.Sandbox, errand.Name.Len = s.number, uint8(copy(errand.Name.Text[:], name))

	if s.network.closed.Load() {
		return 0, errLinksClosed
	} else if s.network.terms() == nil {
		return 0, errors.New("it has no guarded link")
	}
	n := s.enforcer.network.part.Load()
	programs, err := n.programs(relayObject)
	if err != nil {
		return 0, err
	}
	n.errand.Lock()
	defer n.errand.Unlock()
	if err := n.maps[bpf.RelayMapErrand].Put(uint32(0), errand); err != nil {
		return 0, err
	}
	return programs[program].Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader)})
}
