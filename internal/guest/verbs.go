package guest

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/mdlayher/vsock"

	"github.com/palisade-sandbox/palisade/internal/wire"
)

const (
	defaultCgroup   = "/palisade.slice"
	defaultStateDir = "/run/palisade-guest"
	// codeFailed is the exit code for Palisade's own failures.
	codeFailed = 125
)

// exitError is a failure with an exit code of its own.
type exitError struct {
	error
	code int
}

// ExitCode returns what the process exits with after an error.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return codeFailed
}

// IsVerb reports whether the arguments are for RunVerb. An init's first may be any word from the kernel's command line.
func IsVerb(args []string) bool {
	asInit := os.Getpid() == 1 && len(args) > 0 && slices.Contains([]string{wire.ModeVM, wire.ModeProcess}, args[len(args)-1])
	return !asInit && len(args) > 0 && slices.Contains([]string{"serve", "wait", "exec"}, args[0])
}

// RunVerb does one of the things that palisade-guest does under another init.
func RunVerb(args []string, console io.Writer) error {
	verb, flags := args[0], flag.NewFlagSet("palisade-guest "+args[0], flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	var common place
	flags.StringVar(&common.cgroup, "cgroup", "", "the cgroup v2 `path` to confine, or one in it to run in (default "+defaultCgroup+", or that of serve)")
	flags.StringVar(&common.stateDir, "state-dir", defaultStateDir, "the `directory` of serve's pins and readiness")
	var run func() error
	if verb == "serve" {
		options := serviceFlags(flags)
		run = func() error { return serve(common, *options, console) }
	} else {
		timeout := flags.Duration("timeout", 0, "how long to wait for the policy (default: for ever)")
		run = func() error { return enter(common, *timeout, flags.Args()) }
	}
	switch err := flags.Parse(args[1:]); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(console)
		flags.Usage()
		return nil
	case err != nil:
		return fmt.Errorf("%w; see palisade-guest %s --help", err, verb)
	case verb == "exec" && flags.NArg() == 0:
		return errors.New("exec needs a command: palisade-guest exec -- CMD")
	case verb != "exec" && flags.NArg() > 0:
		return fmt.Errorf("%s takes no argument, and got %q", verb, flags.Arg(0))
	case !filepath.IsAbs(common.stateDir):
		return fmt.Errorf("--state-dir must be an absolute path, and is %q", common.stateDir)
	}
	return run()
}

// place is how the verbs find each other.
type place struct{ cgroup, stateDir string }

type serviceOptions struct {
	port, hostCID uint32
	readyFile     string
	protected     []string
	protectInit   bool
}

func serviceFlags(flags *flag.FlagSet) *serviceOptions {
	o := &serviceOptions{port: wire.SensorVsockPort, hostCID: vsock.Host}
	number := func(name, usage string, value *uint32) {
		flags.Func(name, fmt.Sprintf("%s (default %d)", usage, *value), func(text string) error {
			n, err := strconv.ParseUint(text, 10, 32)
			if *value = uint32(n); err != nil || n == 0 || n == math.MaxUint32 {
				return fmt.Errorf("use a number from 1 to %d", uint32(math.MaxUint32-1))
			}
			return nil
		})
	}
	number("vsock-port", "the vsock `port` to listen on", &o.port)
	number("host-cid", "the only vsock `CID` that may connect", &o.hostCID)
	flags.StringVar(&o.readyFile, "ready-file", "", "a `file` to create once a policy is in force")
	flags.BoolVar(&o.protectInit, "protect-init", true, "keep the workload from changing what systemd, cron and udev would run")
	flags.Func("protect", "another `path` that the workload may not change; repeatable", func(path string) error {
		o.protected = append(o.protected, path)
		_, err := os.Stat(path)
		return err
	})
	return o
}
