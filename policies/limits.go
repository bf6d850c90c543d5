package policies

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// Limits are the budgets of a sandbox. Zero is no limit, and a policy can't set one to zero.
type Limits struct {
	Duration time.Duration
	// Processes fits in 32 bits.
	EgressBytes, Processes, Denials uint64
	// Audited is set in audit mode, where a breach is reported and nothing is refused.
	Audited bool
}

// Limits returns the lowest of each limit in the policy and those that it extends.
func (p *Policy) Limits() Limits { return limitsOf(p.settings.Limits, p.auditsLimits) }

func limitsOf(l document.Limits, audited bool) Limits {
	return Limits{time.Duration(l.Duration), uint64(l.EgressBytes), min(uint64(l.Processes), math.MaxUint32), uint64(l.Denials), audited}
}

// OnBreach returns what happens when a limit is hit: alert, isolate, freeze or stop. In audit mode it is alert.
func (p *Policy) OnBreach() string {
	if p.auditsLimits {
		return "alert"
	}
	return string(p.settings.OnBreach)
}

// OnSilence returns what happens when a running guest's sensor goes quiet, as OnBreach does for a limit.
func (p *Policy) OnSilence() string {
	if p.auditsSilence {
		return "alert"
	}
	return string(p.settings.OnSilence)
}

func hasLimits(l *layer) bool { return l.Limits != (document.Limits{}) || l.OnBreach != "" }

func hasOnSilence(l *layer) bool { return l.OnSilence != "" }

// auditsKeys finds the mode of keys that have none of their own, as mergeSections does a section's.
func auditsKeys(layers []*layer, present func(*layer) bool) bool {
	return inherit(layers, func(l *layer) document.Mode {
		if present(l) {
			return cmp.Or(l.Mode, "enforce")
		}
		return l.Mode
	}) == "audit"
}

// ParseLimit reads KEY=VALUE, with a key of Limits and a value as a policy
// writes them. The value is above 0, and a duration is in nanoseconds.
func ParseLimit(keyValue string) (key string, value uint64, err error) {
	key, text, ok := strings.Cut(keyValue, "=")
	if !ok {
		return "", 0, fmt.Errorf("the limit %.120q isn't KEY=VALUE; write it like duration=1h or egressBytes=2GiB", keyValue)
	}
	key, text = strings.TrimSpace(key), strings.TrimSpace(text)
	var written document.Limits
	keys := []string{"duration", "egressBytes", "processes", "denials"}
	i := slices.Index(keys, key)
	if i < 0 {
		return "", 0, fmt.Errorf("%.120q isn't a limit that can be raised; %s", key, strictyaml.Suggest(key, keys))
	}
	if err := []strictyaml.Scalar{&written.Duration, &written.EgressBytes, &written.Processes, &written.Denials}[i].Parse(text); err != nil {
		return "", 0, fmt.Errorf("the limit %s: %.120q %w", key, text, err)
	}
	l := limitsOf(written, false)
	return key, []uint64{uint64(l.Duration), l.EgressBytes, l.Processes, l.Denials}[i], nil
}
