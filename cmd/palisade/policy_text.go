package main

import (
	"fmt"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// writePolicyChecks describes valid policies on stdout, and lists errors on stderr.
func writePolicyChecks(env *environment, checks []policyCheck) error {
	for _, c := range checks {
		out, text := env.stderr, strings.Join(c.Errors, "\n")+"\n"
		if c.Valid {
			out, text = env.stdout, c.describe()
		}
		if _, err := out.WriteString(text); err != nil {
			return err
		}
	}
	return nil
}

func (c *policyCheck) describe() string {
	rules := fmt.Sprintf("%d rules", c.Rules)
	if c.Rules == 1 {
		rules = "1 rule"
	}
	text := fmt.Sprintf("%s: valid; policy %s, %s, risk %s\n", c.File, c.Name, rules, c.Risk)
	for _, name := range policySections {
		text += fmt.Sprintf("  %-9s %s\n", name, describeSection(name, c.Sections))
	}
	text += fmt.Sprintf("  %-9s %s\n", "version", c.Version)
	for _, warning := range c.Warnings {
		text += "  warning: " + warning + "\n"
	}
	for _, key := range c.Refused {
		text += fmt.Sprintf("  warning: %s: this build can't enforce %s, so 'palisade run' refuses the policy\n", key.Where, key.Path)
	}
	return text
}

func describeSection(name string, sections map[string]policies.SectionState) string {
	s, mode := sections[name], "enforced"
	if s.Audited {
		mode = "audited"
	}
	rest := "allowed"
	if name == "exec" && sections["files"].Present {
		rest = "allowed if it can be read"
	}
	switch {
	case s.Present && s.Allowlist:
		return "allowlist, " + mode + ": whatever it doesn't grant is denied"
	case s.Present:
		return "only denials, " + mode + ": everything else is " + rest
	case s.Allowlist:
		return "absent, " + mode + ": everything is denied"
	}
	return "absent: everything is " + rest
}
