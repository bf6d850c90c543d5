// Command palisade runs workloads under a policy and reports what they do.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// environment holds what a command takes from the process, so that tests can supply their own.
type environment struct {
	stdin, stdout, stderr *os.File
}

// exitError ends the command with a code of its own. A nil err prints nothing.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func main() {
	os.Exit(execute(&environment{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}, os.Args[1:]))
}

// execute runs one command line and returns the process's exit code.
func execute(env *environment, args []string) int {
	root := newRootCommand(env)
	root.SetArgs(args)
	err := root.Execute()
	if err == nil {
		return 0
	}
	exit := exitError{code: 1, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		// An error from the agent may cite a sandbox's text.
		message := strings.ReplaceAll("palisade: "+exit.err.Error(), "\t", "  ")
		fmt.Fprint(env.stderr, lines(strings.Split(message, "\n")...))
	}
	return exit.code
}

func newRootCommand(env *environment) *cobra.Command {
	root := &cobra.Command{
		Use:   "palisade",
		Short: "Enforce a policy on a sandbox with eBPF, and report what it does",
		Long: `Palisade gives a sandbox one identity and one policy across the host's kernel
and the guest's. The kernels decide inline; what happens comes out as OCSF events.`,
		Example: `  palisade doctor
  palisade policy check agent.yaml
  palisade run --policy agent.yaml --workspace . -- ls -l`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(env.stdin)
	root.SetOut(env.stdout)
	root.SetErr(env.stderr)
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(newRunCommand(env))
	root.AddCommand(newAgentCommand(env))
	root.AddCommand(newAttachCommand(env), newUpdateCommand(env), newDetachCommand(env), newUnloadCommand(env))
	root.AddCommand(newPsCommand(env), newInspectCommand(env), newEventsCommand(env))
	for _, a := range actions {
		root.AddCommand(newActionCommand(env, a))
	}
	root.AddCommand(newGrantCommand(env), newRevokeCommand(env))
	root.AddCommand(newDoctorCommand(env))
	root.AddCommand(newPolicyCommand(env))
	root.AddCommand(newVersionCommand(env))
	return root
}

// usageError points the reader of a mistake on the command line to the help.
func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}
