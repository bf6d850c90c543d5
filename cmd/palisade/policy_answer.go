package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// explained names the policy that an explanation is about.
type explained struct {
	Policy  string         `json:"policy"`
	Version string         `json:"version"`
	Refused []policies.Key `json:"refusedByRun"`
}

// description is what explain prints when there is no question.
type description struct {
	explained
	Statements []policies.Statement `json:"statements"`
}

// answer is what explain prints for a question.
type answer struct {
	explained
	Question string `json:"question"`
	Target   string `json:"target"`
	Resolved string `json:"resolved,omitempty"`
	Protocol string `json:"protocol,omitempty"`

	// Verdict is allow, deny or kill. Outcome is allow or deny: whether the action goes ahead.
	Verdict string `json:"verdict"`
	Audited bool   `json:"audited"`
	Outcome string `json:"outcome"`
	// Reason and Rule are spelt as in events.
	Reason   string   `json:"reason"`
	Rule     string   `json:"rule"`
	RuleText string   `json:"ruleText,omitempty"`
	Inspect  string   `json:"inspect,omitempty"`
	AllowBy  string   `json:"allowBy,omitempty"`
	Notes    []string `json:"notes"`

	subject
}

// decide records a decision. Unless a rule made it, the reason is otherwise.
func (a *answer) decide(d table.Decision, otherwise api.Reason) {
	a.Verdict = [...]string{table.Allow: "allow", table.Deny: "deny", table.Kill: "kill"}[d.Action]
	a.Audited, a.Outcome = d.Marks&table.Audited != 0, "allow"
	if d.Blocks() {
		a.Outcome = "deny"
	}
	rule, reason := a.policy.RuleStatements()[d.Rule], otherwise
	a.Rule, a.RuleText, a.AllowBy = rule.Where, "", ""
	if d.Rule != 0 {
		a.RuleText, reason = rule.Key+": "+rule.Value, api.Reason_REASON_RULE
	}
	a.Reason = strings.ToLower(strings.TrimPrefix(reason.String(), "REASON_"))
}

// protect records that self-protection denies the action, whatever the policy says.
func (a *answer) protect(what string) {
	if a.Outcome == "allow" {
		a.decide(table.Decision{Action: table.Deny}, api.Reason_REASON_SELF_PROTECTION)
	}
	a.AllowBy = ""
	a.note("self-protection denies " + what + " under every policy, in audit mode too")
}

func (a *answer) note(text string) { a.Notes = append(a.Notes, text) }

var reasonTexts = map[string]string{
	"rule":            "a rule matches",
	"no_rule":         "no rule grants it",
	"wrong_port":      "the peer is granted, but not this port or protocol",
	"private_address": "the address is private, and no rule opens its range",
	"not_resolver":    "port 53 is open only on the configured resolvers",
	"self_protection": "it could switch Palisade off",
	"fixed_mounts":    "a policy with files or exec fixes the mounts",
	"isolated":        "the sandbox is isolated",
	"byte_limit":      "the sandbox has reached limits.egressBytes",
	"deadline":        "the sandbox has reached limits.duration",
	"unavailable":     "nothing judges this in the sandbox",
}

func (a *answer) text() string {
	verdict, reason := a.Verdict, reasonTexts[a.Reason]
	if a.Audited {
		verdict += " (audited: it is reported, and goes ahead)"
	}
	if a.Verdict == "allow" && a.Reason == "no_rule" {
		reason = "no rule denies it, and no allowlist applies"
	}
	var text strings.Builder
	text.WriteString(printable(strings.TrimSpace(a.Question+" "+a.Target+" "+a.Protocol)) + ": " + verdict + "\n")
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "  %-9s %s\n", name, printable(strings.TrimSpace(value)))
		}
	}
	row("resolved", a.Resolved)
	row("reason", a.Reason+": "+reason)
	row("rule", a.Rule+"  "+a.RuleText)
	row("inspect", a.Inspect)
	row("allow by", a.AllowBy)
	for _, note := range a.Notes {
		row("note", note)
	}
	row("warning", a.refusal())
	return text.String()
}

func (d description) text() string {
	var text strings.Builder
	fmt.Fprintf(&text, "policy %s, version %s\n", printable(d.Policy), d.Version)
	for _, s := range d.Statements {
		if s.Audited {
			s.Meaning += "; audited, so only reported"
		}
		text.WriteString(printable(fmt.Sprintf("  %-18s %s: %s (%s)", s.Key, s.Value, s.Meaning, s.Where)) + "\n")
	}
	if refusal := d.refusal(); refusal != "" {
		text.WriteString("warning: " + refusal + "\n")
	}
	return text.String()
}

// refusal keeps a verdict from passing for one that run would enforce.
func (e explained) refusal() string {
	if len(e.Refused) == 0 {
		return ""
	}
	var keys []string
	for _, key := range e.Refused {
		keys = append(keys, key.Path)
	}
	return "'palisade run' refuses this policy, as this build can't enforce " + strings.Join(keys, ", ")
}

// printable escapes what a terminal would act on.
func printable(text string) string {
	var safe strings.Builder
	for _, char := range strings.Split(text, "") {
		if quoted := strconv.Quote(char); char != `"` && char != `\` {
			char = quoted[1 : len(quoted)-1]
		}
		safe.WriteString(char)
	}
	return safe.String()
}
