package eventcode

import (
	"slices"
	"strings"
)

// outcomes select events of any subject.
var outcomes = []string{"allowed", "audited", "denied", "killed"}

// Selectors lists the words that select events: subjects, outcomes and whole codes.
func Selectors() []string {
	words := slices.Clone(outcomes)
	for _, code := range All {
		subject, _, _ := strings.Cut(code.Name, ".")
		words = append(words, subject, code.Name)
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// Selects reports whether one of Selectors selects a code. A kill counts as denied, and an opened flow as allowed.
func Selects(selector, code string) bool {
	subject, what, _ := strings.Cut(code, ".")
	return selector == code || selector == subject || selector == what ||
		selector == "denied" && what == "killed" || selector == "allowed" && what == "opened"
}

// Halves returns the subject, and what became of it.
func (c Code) Halves() [2]string {
	subject, what, _ := strings.Cut(c.Name, ".")
	return [2]string{subject, what}
}
