// Package lab runs a package's tests on real kernels.
//
// A package whose TestMain calls [Main] has its test binary run, as root, in
// an emulated lab host for each supported kernel. A lab host has this
// machine's files (writes to them are discarded), an IOMMU, two CPUs, cgroup
// v2, BPF LSM, loadable modules and no network card.
//
// PALISADE_LAB_KERNELS, a comma-separated list such as "6.12", picks kernels.
package lab

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"
)

const (
	kernelsVariable  = "PALISADE_LAB_KERNELS"
	insideVariable   = "PALISADE_LAB_INSIDE"
	binariesVariable = "PALISADE_LAB_BINARIES"
)

// Inside reports whether this process runs in a lab host.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Main runs the tests in a lab host for each kernel, then exits. It fails if a
// test fails or is skipped, if the kernel reports a bug, or if a host stops
// without giving a status.
//
// Time under emulation means nothing, so benchmarks run on this machine's own
// kernel unless [CountInstructions] is given.
func Main(m *testing.M, opts ...Option) {
	flag.Parse()
	if Inside() || testFlag("list") != "" || testFlag("fuzzworker") == "true" {
		os.Exit(m.Run())
	}
	c := config{kernels: supportedKernels}
	for _, opt := range opts {
		opt(&c)
	}
	if err := c.run(m); err != nil {
		fmt.Println("lab:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (c *config) run(m *testing.M) (err error) {
	selected, err := selectedByFlags()
	if err != nil {
		return err
	}
	inLab := len(c.kernels) > 0 && (selected.tests || selected.benchmarks && c.countInstructions)
	natively := selected.tests && c.native || selected.benchmarks && !c.countInstructions
	if len(c.kernels) == 0 && !c.native {
		return errors.New("the options leave no kernel to run the tests on")
	}
	if !inLab && !natively {
		return runNatively(m) // Says that nothing matched.
	}

	var kernels []kernel
	if inLab {
		if kernels, err = c.findKernels(); err != nil {
			return err
		}
	}
	work, err := os.MkdirTemp("", "palisade-lab-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	binaries, err := buildBinaries(work, c.binaries)
	if err != nil {
		return err
	}

	args := c.labArgs()
	if natively {
		if !c.native {
			err = flag.Set("test.run", "^$")
		}
		if err := errors.Join(err, os.Setenv(binariesVariable, work), runNatively(m)); err != nil {
			return err
		}
	}
	if !inLab {
		return nil
	}
	// The go command caches a pass by this log of what the tests read, which
	// can't cover a lab host. Without the log it caches nothing.
	if log := testFlag("testlogfile"); log != "" {
		_ = os.Remove(log)
	}

	init, err := buildInit(work)
	if err != nil {
		return err
	}
	for _, k := range kernels {
		h := host{config: c, kernel: k, work: work, init: init, files: binaries, args: args}
		if failure := h.run(os.Stdout); failure != nil {
			err = errors.Join(err, fmt.Errorf("on Linux %s: %w", k.series, failure))
			if testFlag("failfast") == "true" {
				break
			}
		}
	}
	return err
}

func runNatively(m *testing.M) error {
	if status := m.Run(); status != 0 {
		return fmt.Errorf("on this machine's kernel: exit status %d", status)
	}
	return nil
}
