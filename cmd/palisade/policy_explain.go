package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/policies"
)

// The exit codes of explain. An error has its own, so that it can't pass for a verdict.
const (
	exitUnexpected = 1
	exitNoAnswer   = 2
)

// explainOptions is the command line of explain.
type explainOptions struct {
	policy, expect, protocol, root string
	// kind is the flag that asks the question, and target its value.
	kind, target string
	format       *outputFormat
}

func newPolicyExplainCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (ID | --policy NAME|FILE) [QUESTION]",
		Short: "Say what a policy decides, and by which rule",
		Long: `Explain answers one question about a policy: --read, --write, --exec, --syscall,
--connect or --ingress. It prints the verdict, the reason and the deciding rule,
or a rule that would lift a denial by default. With no question it describes
every key of the merged policy. It needs no privileges and sends no packet.

With an ID it asks the agent about a live sandbox, and takes in its grants, its
resolvers, and whether it is cut off from the network.

It exits 0 with an answer, 1 if --expect isn't met, and 2 on any error. A kill
counts as deny. An audited denial counts as allow, as the action goes ahead.`,
		Example: `  palisade policy explain --policy agent.yaml
  palisade policy explain --policy agent.yaml --connect api.example.com:443
  palisade policy explain --policy agent.yaml --connect 192.0.2.7 --protocol icmp
  palisade policy explain --policy agent.yaml --read /root/.ssh/id_rsa --expect deny
  palisade policy explain --policy agent.yaml --exec /bin/sh --root / -o json
  palisade policy explain job-42 --connect files.example.com:443`,
	}
	o := explainOptions{format: addOutputFlag(cmd)}
	flags := cmd.Flags()
	once := func(value *string) onceFlag { return onceFlag{value, "one run takes one policy and one question"} }
	flags.Var(once(&o.policy), "policy", "the policy, as a `NAME|FILE`")
	flags.Var(once(&o.expect), "expect", "exit 1 unless the outcome is `allow|deny`")
	flags.Var(once(&o.protocol), "protocol", "`tcp|udp|icmp`, for --connect and --ingress (default tcp)")
	flags.Var(once(&o.root), "root", "follow symbolic links as in a sandbox whose root is `DIR`")
	questions := map[string]string{
		"read":    "ask about reading `FILE`",
		"write":   "ask about writing `FILE`",
		"exec":    "ask about running `FILE`",
		"syscall": "ask about an `OPERATION`, such as ptrace",
		"connect": "ask about connecting to `HOST:PORT`, a name or an address",
		"ingress": "ask about `ADDR:PORT`: a connection from that address to that port of the sandbox",
	}
	for kind, usage := range questions {
		flags.Var(once(&o.target), kind, usage)
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return exitError{exitNoAnswer, usageError(cmd, err)} })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for kind := range questions {
			if flags.Changed(kind) {
				o.kind = kind
			}
		}
		if err := o.check(args); err != nil {
			return exitError{exitNoAnswer, usageError(cmd, err)}
		}
		outcome, err := o.explain(env, cmd, args)
		switch {
		case err != nil:
			return exitError{exitNoAnswer, err}
		case o.expect != "" && o.expect != outcome:
			return exitError{exitUnexpected, fmt.Errorf("expected %s, but the outcome is %s", o.expect, outcome)}
		}
		return nil
	}
	return cmd
}

func (o *explainOptions) check(args []string) error {
	switch {
	case len(args) > 1:
		return fmt.Errorf("unexpected argument %q", args[1])
	case (len(args) == 0) == (o.policy == ""):
		return errors.New("give either a sandbox's ID or --policy")
	case !slices.Contains([]string{"", "allow", "deny"}, o.expect):
		return fmt.Errorf("--expect must be allow or deny, not %q", o.expect)
	case o.expect != "" && o.kind == "":
		return errors.New("--expect needs a question, such as --read FILE")
	case o.protocol != "" && o.kind != "connect" && o.kind != "ingress":
		return errors.New("--protocol goes with --connect or --ingress")
	case o.root != "" && o.kind != "read" && o.kind != "write" && o.kind != "exec":
		return errors.New("--root goes with --read, --write or --exec")
	}
	return nil
}

// explain prints the answer and returns its outcome, which is empty if there was no question.
func (o *explainOptions) explain(env *environment, cmd *cobra.Command, ids []string) (_ string, err error) {
	var s subject
	if len(ids) > 0 {
		s, err = inspectSubject(cmd, ids[0])
	} else {
		s.policy, err = policies.Load(o.policy)
	}
	if err != nil {
		return "", err
	}
	p := s.policy
	about := explained{p.Name(), p.Version(), append([]policies.Key{}, agent.Unenforced(p)...)}
	a := &answer{explained: about, Question: o.kind, Target: o.target, Notes: []string{}, subject: s}
	switch o.kind {
	case "":
		return "", show(env, *o.format, description{about, p.Explain()})
	case "connect", "ingress":
		err = a.judgeConnection(o.protocol)
	case "syscall":
		err = a.judgeOperation()
	default:
		err = a.judgePath(o.root)
	}
	if err != nil {
		return "", err
	}
	a.judgeState()
	return a.Outcome, show(env, *o.format, a)
}

func show[T interface{ text() string }](env *environment, format outputFormat, value T) error {
	if format == outputJSON {
		return writeJSON(env.stdout, value)
	}
	_, err := env.stdout.WriteString(value.text())
	return err
}
