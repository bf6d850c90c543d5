package enforcer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// schedule is a sandbox's terms as the kernel has them. One that is isolated before it has any has a single entry, with no diagram.
type schedule []bpf.NetworkTerms

func (s *sandboxNetwork) terms() schedule {
	if terms := s.schedule.Load(); terms != nil {
		return *terms
	}
	return nil
}

var errLinksClosed = errors.New("the sandbox's links are closed")

// SetTerms replaces, in one step, what holds on the sandbox's links from now on. Each open flow is
// judged again at its next packet, and ends if it is now denied. The same happens at each Until.
// If any of the terms meters or limits bytes, they are counted under all of them.
func (s *Sandbox) SetTerms(terms []table.Terms) error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	if err := s.setTerms(terms); err != nil {
		return fmt.Errorf("set the network terms of sandbox %d: %w", s.number, err)
	}
	return nil
}

func (s *Sandbox) setTerms(terms []table.Terms) error {
	if s.network.closed.Load() {
		return errLinksClosed
	}
	if err := checkTerms(terms); err != nil {
		return err
	}
	n, err := s.enforcer.openNetwork()
	if err != nil {
		return err
	}
	diagrams := make([]*diagram, len(terms))
	var steps []func() error
	for i, t := range terms {
		steps = append(steps, func() (err error) { diagrams[i], err = n.acquireDiagram(t.Policy); return err })
	}
	if slices.ContainsFunc(terms, func(t table.Terms) bool { return t.Policy.Inspects() }) {
		steps = append(steps, func() error { return n.prepareInspection(s.number) })
	}
	if err = together(steps...); err == nil {
		err = s.putSchedule(n, s.describeTerms(terms, diagrams))
	}
	if err != nil {
		return errors.Join(err, n.releaseDiagrams(diagrams))
	}
	old := s.network.diagrams
	s.network.diagrams = diagrams
	// A diagram that this fails to delete is in nobody's way, and the next adoption deletes it.
	n.diagrams.releasing.Go(func() { _ = n.releaseDiagrams(old) })
	return nil
}

func checkTerms(terms []table.Terms) error {
	if len(terms) == 0 || len(terms) > table.MaxTerms {
		return fmt.Errorf("there are %d terms, and there must be 1 to %d", len(terms), table.MaxTerms)
	}
	for i, t := range terms {
		switch {
		case len(t.Policy) <= table.NodeRoot || t.Policy[table.NodeHeader][0] != table.NetworkVersion:
			return fmt.Errorf("the network policy is not a compiled one of version %d", table.NetworkVersion)
		case (t.Until == 0) != (i == len(terms)-1):
			return errors.New("the last terms, and no others, must hold for ever")
		case t.Until != 0 && i > 0 && t.Until < terms[i-1].Until:
			return errors.New("the terms are not in the order in which they end")
		}
	}
	return nil
}

func (s *Sandbox) describeTerms(terms []table.Terms, diagrams []*diagram) (described schedule) {
	common := bpf.NetworkTerms{Sandbox: s.number}
	if slices.ContainsFunc(terms, func(t table.Terms) bool { return t.Metered || t.MaxBytes != 0 }) {
		common.Metered = 1
	}
	if old := s.network.terms(); old != nil {
		common.Isolated = old[0].Isolated
	}
	for i, t := range terms {
		entry, header := common, t.Policy[table.NodeHeader]
		entry.Until, entry.Deadline, entry.MaxBytes = uint64(t.Until), uint64(t.Deadline), t.MaxBytes
		entry.Diagram, entry.Tag = diagrams[i].id, t.Policy.Tag()
		entry.Digest = uint64(header[table.HeaderDigest]) | uint64(header[table.HeaderDigest+1])<<32
		described = append(described, entry)
	}
	return described
}

// putSchedule returns once no packet can pass on the earlier one.
func (s *Sandbox) putSchedule(n *networkPart, terms schedule) error {
	if slices.Equal(terms, s.network.terms()) {
		return nil
	}
	if err := addEntry(n.maps[bpf.NetworkMapAccounts], s.number, bpf.NetworkAccount{}); err != nil {
		return err
	}
	array, err := newFrozen(n, bpf.NetworkMapSchedules, terms)
	if err != nil {
		return err
	}
	defer func() { _ = array.Close() }() // the map of maps keeps it
	// This also waits for the packets in flight.
	if err := n.maps[bpf.NetworkMapSchedules].Put(s.number, array); err != nil {
		return err
	}
	s.network.schedule.Store(&terms)
	if len(s.network.links) > 0 {
		shutLanes()
	}
	return nil
}

// Isolate ends the sandbox's flows and refuses new ones and lookups, whatever its terms say, until it is called with false.
// It holds for links that are guarded later too.
func (s *Sandbox) Isolate(isolated bool) error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	if err := s.isolate(isolated); err != nil {
		return fmt.Errorf("change the isolation of sandbox %d: %w", s.number, err)
	}
	return nil
}

func (s *Sandbox) isolate(isolated bool) error {
	terms := slices.Clone(s.network.terms())
	if s.network.closed.Load() || terms == nil && !isolated {
		return nil
	}
	n, err := s.enforcer.openNetwork()
	if err != nil {
		return err
	}
	if terms == nil {
		terms = schedule{{Sandbox: s.number}}
	}
	for i := range terms {
		if terms[i].Isolated = 0; isolated {
			terms[i].Isolated = 1
		}
	}
	if err := s.putSchedule(n, terms); err != nil || !isolated {
		return err
	}
	return n.endFlows(s.number)
}

// Traffic is what a sandbox has sent while it was metered.
type Traffic struct {
	// Sent counts IP bytes, with the headers of every segment.
	Sent uint64
	// OverLimit is set once a packet has been refused for the MaxBytes that is in force. Nothing passes then.
	OverLimit bool
}

// Traffic reads the sandbox's meter, which lasts until Remove. It never waits.
func (s *Sandbox) Traffic() (Traffic, error) {
	n := s.enforcer.network.part.Load()
	if n == nil {
		return Traffic{}, nil
	}
	var account bpf.NetworkAccount
	if err := n.maps[bpf.NetworkMapAccounts].Lookup(s.number, &account); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return Traffic{}, fmt.Errorf("read the meter of sandbox %d: %w", s.number, err)
	}
	terms, now := s.network.terms(), uint64(table.Now())
	i := slices.IndexFunc(terms, func(t bpf.NetworkTerms) bool { return t.Until == 0 || now < t.Until })
	return Traffic{Sent: account.Sent, OverLimit: i >= 0 && terms[i].MaxBytes != 0 && terms[i].MaxBytes == account.Exhausted}, nil
}
