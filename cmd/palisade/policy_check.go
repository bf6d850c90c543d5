package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/policies"
)

func newPolicyCheckCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Validate and compile policies, and say what they do",
		Long: `Check reads each policy with all that it extends, and compiles it. It says which
sections are allowlists and which only deny, their modes, what looks unintended,
and which keys 'palisade run' would refuse. It needs no privileges.

It exits 0 if every policy is valid, with or without warnings, and 1 otherwise.`,
		Example: `  palisade policy check agent.yaml
  palisade policy check baseline
  palisade policy check -o json policies/*.yaml | jq '.[].warnings'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usageError(cmd, errors.New("name at least one policy file"))
			}
			return nil
		},
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, files []string) error {
		var checks []policyCheck
		var failure error
		for _, file := range files {
			check := checkPolicy(file)
			if !check.Valid {
				failure = exitError{code: 1}
			}
			checks = append(checks, check)
		}
		var err error
		if *format == outputJSON {
			err = writeJSON(env.stdout, checks)
		} else {
			err = writePolicyChecks(env, checks)
		}
		if err != nil {
			return err
		}
		return failure
	}
	return cmd
}

// policyCheck is the result for one file.
type policyCheck struct {
	File   string   `json:"file"`
	Valid  bool     `json:"valid"`
	Errors []string `json:"errors"`

	Name       string                           `json:"name,omitempty"`
	Version    string                           `json:"version,omitempty"`
	Risk       string                           `json:"risk,omitempty"`
	Rules      int                              `json:"rules"`
	TableBytes int                              `json:"tableBytes"`
	Sections   map[string]policies.SectionState `json:"sections,omitempty"`
	Warnings   []string                         `json:"warnings"`
	// Refused lists the keys for which run would not start a sandbox.
	Refused []policies.Key `json:"refusedByRun"`
}

var policySections = []string{"files", "exec", "syscalls", "egress", "ingress"}

func checkPolicy(file string) policyCheck {
	check := policyCheck{File: file, Errors: []string{}, Warnings: []string{}, Refused: []policies.Key{}}
	if err := check.fill(); err != nil {
		check.Errors = strings.Split(err.Error(), "\n")
	}
	check.Valid = len(check.Errors) == 0
	return check
}

func (c *policyCheck) fill() error {
	p, err := policies.Load(c.File)
	if err != nil {
		return err
	}
	c.Name, c.Version, c.Risk, c.Rules = p.Name(), p.Version(), p.Risk(), len(p.Rules())-1
	c.Sections = map[string]policies.SectionState{}
	for _, name := range policySections {
		c.Sections[name] = p.Section(name)
	}
	c.Warnings = append(c.Warnings, p.Warnings()...)
	c.Refused = append(c.Refused, agent.Unenforced(p)...)
	compiled, err := p.Compile(nil)
	if err != nil {
		return err
	}
	c.TableBytes = 8 * len(compiled)
	_, err = p.Network(policies.Host{})
	return err
}
