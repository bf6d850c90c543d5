package agent

import (
	"fmt"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/catalog"
	"github.com/palisade-sandbox/palisade/policies"
)

const directoryChanged = "the policy directory changed"

// Reload reads the policy directory again, and gives each sandbox that follows
// a policy there its latest version. It returns once those hold on the host.
func (a *Agent) Reload(reason string) {
	if a.enter() != nil {
		return
	}
	defer a.calls.RUnlock()
	a.readPolicies()
	inParallel(a.sandboxes.all(), func(s *sandbox) error {
		if !s.now().Attached {
			return nil // its attach may wait long for a guest, and ends by following
		}
		return s.locked(func() error { s.follow(reason); return nil })
	})
	a.commit()
}

// readPolicies brings the catalog up to date, and says whether this call changed
// it. Callers that wait together share one reading.
func (a *Agent) readPolicies() (changed bool) {
	asked := time.Now()
	a.reloading.Lock()
	defer a.reloading.Unlock()
	if a.policiesRead.After(asked) {
		return false
	}
	a.policiesRead = time.Now()
	changed, problems := a.catalog.Reload()
	a.reportProblems(problems)
	return changed
}

// loadLatest is loadPolicy for a caller, who may have written the policy a moment ago.
func (a *Agent) loadLatest(source *api.PolicySource) (policy *policies.Policy, follows string, err error) {
	if a.options.PolicyDir != "" && a.readPolicies() {
		go a.Reload(directoryChanged)
	}
	return a.loadPolicy(source)
}

// reportProblems reports those that the last reading of the directory didn't have.
func (a *Agent) reportProblems(problems []catalog.Problem) {
	known := a.problems
	a.problems = map[string]bool{}
	for _, problem := range problems {
		detail := fmt.Sprintf("the policy directory has an error, so the last good versions stay in force: %v", problem.Err)
		if a.problems[detail] = true; !known[detail] {
			a.own.Host(findingEvent(api.FindingKind_FINDING_KIND_POLICY_REJECTED, detail))
			a.options.Warn(detail)
		}
	}
}

// follow gives the sandbox the latest version of the policy that it was given by name.
func (s *sandbox) follow(reason string) {
	r := s.now()
	if r.Follows == "" || r.Stopped != "" || r.Ending != 0 || s.agent.options.unloading {
		return
	}
	policy, _, err := s.agent.loadPolicy(&api.PolicySource{Name: r.Follows})
	if err == nil && policy.Tag() == r.policy.Tag() && policy.Version() == r.policy.Version() {
		s.noteProblem(s.agent.catalog.Problem(r.Follows))
		return
	}
	var warnings []string
	if err == nil {
		warnings, err = s.update(update{policy: policy, follows: r.Follows, labels: r.Labels}, motive{reason: reason})
	}
	if err != nil && s.noteProblem(err) {
		s.warn(text(&s.policyError))
	}
	for _, warning := range warnings {
		s.warn(warning)
	}
	if err == nil && r.hasGuest() && !r.Frozen {
		go func() { _, _ = s.awaitGuest(s.life) }() // tendGuest reports a failure
	}
}

// noteProblem keeps why the latest version of the sandbox's policy is not in
// force, or that it is. It reports a cause that is news, and then returns true.
func (s *sandbox) noteProblem(problem error) bool {
	if problem == nil {
		s.policyError.Store(nil)
		return false
	}
	cause := fmt.Sprintf("version %s of policy %s stays in force: %s", s.now().policy.Version(), s.now().policy.Name(), problem)
	if before := s.policyError.Swap(&cause); before != nil && *before == cause {
		return false
	}
	s.report.finding(api.FindingKind_FINDING_KIND_POLICY_REJECTED, cause)
	return true
}
