package agent

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// hostRules is what a record asks of the host's kernel.
type hostRules struct {
	terms []table.Terms // none without links
	tasks taskRules     // zero unless this kernel confines the tasks
}

// taskRules is what a record asks of the kernel that runs the workload.
type taskRules struct {
	// key tells tables apart.
	key   string
	table table.Table
	limit table.ProcessLimit
}

// compile changes nothing that is in force.
func (s *sandbox) compile(r *record) (rules hostRules, warnings []string, err error) {
	s.cite(r.policy.Policy, r.policy.rules)
	if len(r.Links) > 0 {
		if rules.terms, err = s.terms(r); err != nil {
			return rules, nil, err
		}
	}
	if r.onHost() {
		rules.tasks, warnings, err = s.compileTasks(r, s.resolveOnHost)
	}
	return rules, warnings, err
}

// cite lets the sandbox's events name the rules of p.
func (s *sandbox) cite(p *policies.Policy, rules []string) {
	s.report.stream.AddPolicy(p.Tag(), p.Name(), p.Version(), rules)
}

func (s *sandbox) install(rules hostRules) error {
	if rules.terms != nil {
		if err := s.kernel.SetTerms(rules.terms); err != nil {
			return err
		}
		s.inspects.Store(rules.terms[0].Policy.Inspects())
	}
	if s.now().Attached {
		if err := s.grantDevices(s.now()); err != nil {
			return err
		}
	}
	if rules.tasks.key == "" {
		return nil
	}
	if rules.tasks.key != s.tableKey {
		if err := s.kernel.SetTable(rules.tasks.table); err != nil {
			return err
		}
		s.tableKey = rules.tasks.key
	}
	return s.kernel.SetProcessLimit(rules.tasks.limit)
}

// terms lays out what holds on the links: with all the grants, then without the first to expire, and so on.
func (s *sandbox) terms(r *record) ([]table.Terms, error) {
	if s.wiring.own == nil {
		return nil, errors.New("the host's addresses on its links are not known yet")
	}
	host := policies.Host{Addresses: s.closedAddresses(), Resolvers: r.Resolvers}
	s.closed.Store(&host.Addresses)
	var all []table.Terms
	for i := range len(r.Grants) + 1 {
		grants := r.Grants[i:]
		policy, err := s.granted(r, grants)
		if err != nil {
			return nil, err
		}
		if i == 0 && r.limit(denialCount, nil) != 0 {
			s.report.setNames(policy.ConnectionEvaluator(host))
		}
		rules, err := s.agent.networks.get(fmt.Sprint(r.Policy, grants, host), func() (table.Network, error) { return policy.Network(host) })
		if err != nil {
			return nil, err
		}
		terms := table.Terms{Policy: rules, Metered: r.limit(egressBytes, grants) != 0}
		if len(grants) > 0 {
			terms.Until = grants[0].Until
		}
		if !r.policy.Limits().Audited {
			terms.MaxBytes, terms.Deadline = r.bytesLeft(grants), r.deadline(grants)
		}
		if i == 0 || terms.Until != all[len(all)-1].Until {
			all = append(all, terms)
		}
	}
	return all, nil
}

// deadline is when the running time will be used up. A frozen sandbox's clock stands still.
func (r *record) deadline(grants []grant) table.Instant {
	limit := time.Duration(r.limit(duration, grants))
	if limit == 0 || r.Frozen && r.Ran < limit {
		return 0
	}
	return r.Since.Add(max(limit-r.Ran, 0))
}

// granted returns r's policy with the destinations that grants open, and lets events cite it.
func (s *sandbox) granted(r *record, grants []grant) (*policies.Policy, error) {
	var opened []*api.Grant
	for _, g := range grants {
		if g.Limit == "" {
			opened = append(opened, g.message())
		}
	}
	if len(opened) == 0 {
		return r.policy.Policy, nil
	}
	policy, _, err := r.policy.WithGrants(opened)
	if err == nil {
		s.cite(policy, policy.Rules())
	}
	return policy, err
}

func (r *record) processLimit() table.ProcessLimit {
	limit := table.ProcessLimit{Max: capped(r.limit(processes, nil))}
	if limit.Max == 0 {
		return limit
	}
	limit.Audited = r.policy.Limits().Audited
	if i := slices.IndexFunc(r.Grants, func(g grant) bool { return g.Limit == processes }); i >= 0 {
		limit.Raised, limit.RaisedUntil = capped(r.limit(processes, r.Grants)), r.Grants[i].Until
	}
	return limit
}

func capped(n uint64) uint32 { return uint32(min(n, 1<<32-1)) }
