package policies

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestLimitsAndTheirMode(t *testing.T) {
	budget := Limits{Duration: time.Minute, EgressBytes: 1 << 20, Processes: 9, Denials: 3}
	audited, lowered := budget, budget
	audited.Audited, lowered.Denials = true, 2
	for text, want := range map[string]struct {
		limits   Limits
		onBreach string
	}{
		"":                  {Limits{}, "stop"},
		"extends: [budget]": {budget, "freeze"},
		"extends: [budget]\nlimits: {denials: 2, processes: 10}": {lowered, "freeze"},
		"extends: [budget]\nmode: audit":                         {audited, "alert"},
		"extends: [budget]\negress: {mode: audit}":               {budget, "freeze"},
		"extends: [budget, auditing]":                            {budget, "freeze"},
		"extends: [auditing, linux]":                             {Limits{Audited: true}, "alert"},
		"extends: [auditing]\nlimits: {processes: 5000000000}":   {Limits{Processes: math.MaxUint32}, "stop"},
	} {
		inTree(t, map[string]string{
			"p.yaml": text, "auditing.yaml": "mode: audit",
			"budget.yaml": "limits: {duration: 1m, egressBytes: 1MiB, processes: 9, denials: 3}\nonBreach: freeze",
		})
		if p := loadValid(t, "p.yaml"); p.Limits() != want.limits || p.OnBreach() != want.onBreach {
			t.Errorf("%q gives %+v and %s, want %+v", text, p.Limits(), p.OnBreach(), want)
		}
	}
}

func TestVersionFollowsTheModeOfLimits(t *testing.T) {
	const rest = "limits: {denials: 1}\nfiles: {mode: enforce}\nexec: {mode: enforce}\nsyscalls: {mode: enforce}\negress: {mode: enforce}\ningress: {mode: enforce}"
	if fromText(t, rest).Version() == fromText(t, "mode: audit\n"+rest).Version() {
		t.Error("audited limits have the version of enforced ones")
	}
}

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]uint64{
		"duration=1h": uint64(time.Hour), "egressBytes=1.5 KiB": 1536, "processes=1_000": 1000, "denials = 7": 7, "processes=5000000000": math.MaxUint32,
	} {
		if key, value, err := ParseLimit(text); err != nil || value != want || key == "" || !strings.HasPrefix(text, key) {
			t.Errorf("%s gives %s, %d and %v, want %d", text, key, value, err, want)
		}
	}
	for text, want := range map[string]string{
		"duration": "isn't KEY=VALUE", "duration=60": "like 90s", "denials=0": "above 0", "denials=": "above 0", "processes=-1": "above 0",
		"egressbytes=1": `did you mean "egressBytes"?`, "tokens=5": "use one of duration, egressBytes, processes, denials",
	} {
		if _, _, err := ParseLimit(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
