package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/launcher"
	"github.com/palisade-sandbox/palisade/vmm"
)

const runHelp = `Run a command in a new sandbox, under a policy that is in force before its first
instruction. The sandbox is a QEMU microVM with a throw-away root, or with
--boundary process a process on this kernel, without capabilities. Either way it
has a network link of its own, and inherits no environment but --env.

If an agent is up, it takes the sandbox: ps lists it, stop reaches it, and its
policy may be a name in the agent's directory. Otherwise run has a private agent.

The sandbox can look up only the names that the policy's host rules allow, and
only at its resolvers. A published port admits only the clients that its ingress
rules allow; those on the host's loopback count as the link's gateway.

Standard streams, the terminal and signals pass through. Three interrupts in a
row kill a workload that ignores them.

The exit code is the workload's; 128 plus N if signal N ended it (137 for a kill);
126 or 127 if it could not be executed or found; 125 if Palisade itself failed.`

const runExamples = `  # A shell in a microVM; denials appear as they happen
  palisade run --policy agent.yaml -- sh

  # Work on this directory, and keep the events
  palisade run --policy agent.yaml --workspace . --label session=42 \
      --events /var/log/session-42.jsonl -- sh -c 'ls > listing'

  # A root file system of your own, as an ordinary user
  palisade run --policy agent.yaml --rootfs debian.ext4 --user 1000:1000 -- python3 -V

  # Names from a resolver of your choice, and a server that the ingress rules open
  palisade run --policy web.yaml --dns 10.0.0.53 --publish 8080:80 -- httpd -f

  # This host's own tools, with only the egress that the policy allows
  palisade run --policy egress.yaml --boundary process --env TOKEN -- ./sync.sh`

// runFlags are the flags of run, as given.
type runFlags struct {
	policy, boundary, rootfs, kernel, workspace, user, events, config string
	labels, env, kernelArgs, dns, publish                             []string
	memory, cpus                                                      int
	acceptWeakerBoundary                                              bool
}

func newRunCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run --policy NAME|FILE [flags] -- COMMAND [ARG]...",
		Short:   "Run a command in a sandbox, under a policy",
		Long:    runHelp,
		Example: runExamples,
	}
	var given runFlags
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&given.policy, "policy", "", "the policy's `NAME|FILE` (required)")
	flags.StringVar(&given.boundary, "boundary", string(vmm.VM), "what holds the workload: `vm|process`")
	flags.StringVar(&given.rootfs, "rootfs", "", "the VM's root, a `DIR|IMAGE` that stays unchanged (default: BusyBox)")
	flags.StringVar(&given.kernel, "kernel", "", "the VM's kernel `FILE` (default: the cached one, else the host's)")
	flags.StringArrayVar(&given.kernelArgs, "kernel-arg", nil, "add `ARG` to the VM's kernel command line; repeatable")
	flags.IntVar(&given.memory, "memory", 1024, "the VM's memory, in `MiB`")
	flags.IntVar(&given.cpus, "cpus", 1, "the VM's processors, a `NUMBER`")
	flags.StringVar(&given.workspace, "workspace", "", "show `DIR[:ro]` at /workspace, and start there")
	flags.StringArrayVar(&given.labels, "label", nil, "put the label `K=V` on every event; repeatable")
	flags.StringArrayVar(&given.env, "env", nil, "set the variable `K[=V]`, by default to its value here; repeatable")
	flags.StringArrayVar(&given.dns, "dns", nil, "use the resolver at `ADDR`; repeatable (default: the agent's)")
	flags.StringArrayVar(&given.publish, "publish", nil, "lead a port of the host to the sandbox: `[ADDR:]HOST:GUEST[/udp]`; repeatable")
	flags.StringVar(&given.user, "user", "", "run as `USER[:GROUP]`, by name or number (default: root)")
	flags.StringVar(&given.events, "events", "", "write OCSF JSON lines to `FILE|-`, in place of denials on stderr")
	flags.StringVar(&given.config, "config", "", "with no agent up, the configuration `FILE` of the private one")
	flags.BoolVar(&given.acceptWeakerBoundary, "accept-weaker-boundary", false, "start even if the boundary doesn't serve the policy's risk")

	// A mistake on the command line must not look like a workload's exit code.
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{code: launcher.ExitFailure, err: usageError(cmd, err)}
	})
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		spec, err := given.spec(env, argv, flags.Changed)
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if spec.Policy, err = client.Policy(given.policy); err != nil {
			return exitError{code: launcher.ExitFailure, err: err}
		}
		if spec.Machine.Guest, err = guestBinary(); err != nil {
			return exitError{code: launcher.ExitFailure, err: err}
		}
		options := launcher.Options{
			StateDir: cmp.Or(os.Getenv("PALISADE_STATE_DIR"), "/run/palisade"),
			Events:   given.events, Socket: client.SocketPath(), ConfigFile: given.config,
		}
		code, err := launcher.Run(cmd.Context(), options, spec)
		return exitError{code: code, err: err}
	}
	return cmd
}

// spec describes the sandbox, but for its policy and its init.
func (f *runFlags) spec(env *environment, argv []string, changed func(flag string) bool) (spec launcher.Spec, err error) {
	if err := f.check(argv, changed); err != nil {
		return spec, err
	}
	spec.AcceptWeakerBoundary = f.acceptWeakerBoundary
	spec.Command = vmm.Command{Argv: argv, User: f.user}
	spec.Machine = vmm.Spec{Boundary: vmm.Boundary(f.boundary), Stdin: env.stdin, Stdout: env.stdout, Stderr: env.stderr}
	spec.Machine.Workspace, spec.Machine.WorkspaceReadOnly = strings.CutSuffix(f.workspace, ":ro")
	if spec.Machine.Boundary == vmm.VM {
		spec.Machine.Rootfs, spec.Machine.Kernel, spec.Machine.KernelArguments = f.rootfs, f.kernel, f.kernelArgs
		spec.Machine.MemoryMiB, spec.Machine.CPUs = f.memory, f.cpus
	}
	if spec.Labels, err = agent.ParseLabels(f.labels); err != nil {
		return spec, err
	}
	if _, err = agent.ParseResolvers(f.dns); err != nil {
		return spec, err
	}
	spec.Resolvers = f.dns
	if spec.Ports, err = launcher.ParsePorts(f.publish); err != nil {
		return spec, err
	}
	spec.Command.Env, err = launcher.ParseEnvironment(f.env)
	return spec, err
}

func (f *runFlags) check(argv []string, changed func(flag string) bool) error {
	boundary := vmm.Boundary(f.boundary)
	switch {
	case f.policy == "":
		return errors.New("--policy is required")
	case len(argv) == 0:
		return errors.New("no command was given; put it after --")
	case boundary != vmm.VM && boundary != vmm.Process:
		return fmt.Errorf("--boundary is vm or process, not %q", f.boundary)
	case f.memory < 1 || f.cpus < 1:
		return errors.New("--memory and --cpus must be positive")
	case f.workspace == ":ro":
		return errors.New("--workspace needs a directory before :ro")
	}
	for _, name := range []string{"rootfs", "kernel", "kernel-arg", "memory", "cpus"} {
		if boundary == vmm.Process && changed(name) {
			return fmt.Errorf("--%s describes a VM, so it can't be used with --boundary process", name)
		}
	}
	// An unset shell variable must not quietly select the default.
	for name, value := range map[string]string{"rootfs": f.rootfs, "kernel": f.kernel, "workspace": f.workspace, "user": f.user, "events": f.events, "config": f.config} {
		if changed(name) && value == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}

// guestBinary finds palisade-guest, which is installed beside this program.
func guestBinary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find palisade-guest: %w", err)
	}
	guest := filepath.Join(filepath.Dir(self), "palisade-guest")
	if _, err := os.Stat(guest); err != nil {
		return "", fmt.Errorf("%w; palisade-guest must be beside palisade, where 'make build' puts it", err)
	}
	return guest, nil
}
