package sensor

import (
	"fmt"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

func (r *streamRig) cited(tag uint32) string {
	r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_DENY, RuleIndex: 1, PolicyTag: tag}))
	e := r.last()
	return fmt.Sprint(e.Verdict.Rule, " ", e.Sandbox.PolicyName, "@", e.Sandbox.PolicyVersion, " ", e.Sandbox.Labels)
}

func TestVerdictCitesThePolicyThatGaveIt(t *testing.T) {
	r := newStreamRig()
	r.cited(7)
	early := r.last()
	r.AddPolicy(8, "q", "w", []string{"default", "q.yaml:9"})
	r.SetIdentity(&api.Sandbox{Id: "box", PolicyName: "q", PolicyVersion: "w", Labels: map[string]string{"a": "b"}})
	for tag, want := range map[uint32]string{7: "p.yaml:4 p@v map[a:b]", 8: "q.yaml:9 q@w map[a:b]", 9: "unknown q@w map[a:b]"} {
		if got := r.cited(tag); got != want {
			t.Errorf("tag %d gives %q, want %q", tag, got, want)
		}
	}
	if len(early.Sandbox.Labels) > 0 || len(r.policies) != 2 {
		t.Errorf("an earlier event became %v, and the stream keeps %d policies", early, len(r.policies))
	}
}

func TestPoliciesInUseOutlastSwaps(t *testing.T) {
	r := newStreamRig()
	for i := range uint32(1000) {
		r.AddPolicy(100+i, "q", "w", []string{"default", "q.yaml:9"})
		r.AddPolicy(100+i, "q", "w", []string{"default", "q.yaml:9"})
		if i%100 == 0 && r.cited(7) != "p.yaml:4 p@v map[]" {
			t.Fatalf("after %d swaps, got %v", i, r.last())
		}
	}
	if len(r.policies) != maxPolicies || r.cited(100) != "unknown p@v map[]" || r.cited(1000) != "q.yaml:9 q@w map[]" {
		t.Errorf("the stream keeps %d policies, and last gave %v", len(r.policies), r.last())
	}
}
