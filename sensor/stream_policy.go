package sensor

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// maxPolicies is how many policies a stream can cite.
const maxPolicies = 128

// policy is a compiled policy that records can name by its tag.
type policy struct {
	tag           uint32
	name, version string
	rules         []string
	// id is the sandbox's identity under this policy, made when first needed.
	id *api.Sandbox
}

// AddPolicy tells of a policy, and must come before the kernel gets it. A
// verdict with this tag takes its rule's text from rules, and its event has this
// name and version even if the sandbox has since got another policy.
//
// The stream keeps the 128 policies that were last added or cited. It doesn't
// copy rules, which must not change.
func (s *Stream) AddPolicy(tag uint32, name, version string, rules []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policies = slices.DeleteFunc(s.policies, func(p *policy) bool { return p.tag == tag })
	if len(s.policies) == maxPolicies {
		s.policies = slices.Delete(s.policies, 0, 1)
	}
	s.policies = append(s.policies, &policy{tag: tag, name: name, version: version, rules: rules})
}

// SetIdentity gives later events other labels, or another current policy.
func (s *Stream) SetIdentity(id *api.Sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setIdentity(id)
}

func (s *Stream) setIdentity(id *api.Sandbox) {
	if proto.Equal(s.id, id) {
		return
	}
	s.id = proto.CloneOf(id)
	for _, p := range s.policies {
		p.id = nil
	}
}

// Identity returns a copy of the sandbox's present identity.
func (s *Stream) Identity() *api.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return proto.CloneOf(s.id)
}

// cite gives an event the rule and the policy that its verdict came from.
func (s *Stream) cite(event *api.Event) {
	verdict := event.Verdict
	verdict.Rule = "unknown"
	if verdict.RuleIndex == 0 {
		verdict.Rule = "default"
	}
	p := s.policy(verdict.PolicyTag)
	if p == nil {
		return
	}
	if uint64(verdict.RuleIndex) < uint64(len(p.rules)) {
		verdict.Rule = p.rules[verdict.RuleIndex]
	}
	if p.id == nil {
		p.id = s.id
		if s.id != nil && (s.id.PolicyName != p.name || s.id.PolicyVersion != p.version) {
			p.id = proto.CloneOf(s.id)
			p.id.PolicyName, p.id.PolicyVersion = p.name, p.version
		}
	}
	event.Sandbox = p.id
}

// policy returns the policy that has tag, or nil, and marks it as in use.
func (s *Stream) policy(tag uint32) *policy {
	for i, p := range slices.Backward(s.policies) {
		if p.tag == tag {
			s.policies = append(slices.Delete(s.policies, i, i+1), p)
			return p
		}
	}
	return nil
}
