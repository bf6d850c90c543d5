package lab

import "os"

// An Option changes how [Main] runs the tests.
type Option func(*config)

type config struct {
	kernels           []string
	kernelArgs        []string
	modules           []string
	binaries          []string
	native            bool
	countInstructions bool
	oneCPU            bool
	devices           bool
}

// WithBinaries builds static programs before any host boots, for [Binary] to
// find. A name is that of testdata/NAME.c or the Go program in testdata/NAME,
// in the package's directory or one above it, else of one of the module's
// commands, such as "palisade". With a slash it is a path within the module.
// "palisade-variant" is palisade with other eBPF programs, to upgrade to.
func WithBinaries(names ...string) Option {
	return func(c *config) { c.binaries = append(c.binaries, names...) }
}

// WithKernels replaces the default kernels, "6.1" and "6.12".
func WithKernels(series ...string) Option {
	return func(c *config) { c.kernels = series }
}

// UnlessLong boots only these kernels, but under `make test-long`. It is for slow tests of
// what doesn't depend on the kernel, where other packages run the same programs on each.
func UnlessLong(series ...string) Option {
	return func(c *config) {
		if os.Getenv(longVariable) == "" {
			c.kernels = series
		}
	}
}

// WithKernelArgs adds to the kernel's command line: "preempt=full", say.
func WithKernelArgs(args ...string) Option {
	return func(c *config) { c.kernelArgs = append(c.kernelArgs, args...) }
}

// WithModules loads modules that the kernel doesn't ask for by itself. With
// "kvm_amd", for example, a lab host has a working /dev/kvm.
func WithModules(names ...string) Option {
	return func(c *config) { c.modules = append(c.modules, names...) }
}

// AlsoNatively runs the tests on this machine's own kernel first. [Inside]
// tells the runs apart.
func AlsoNatively() Option {
	return func(c *config) { c.native = true }
}

// OnlyNatively boots no lab host. It is for tests that need [WithBinaries] and
// nothing from the kernel that this machine may lack.
func OnlyNatively() Option {
	return func(c *config) { c.native, c.kernels = true, nil }
}

// CountInstructions gives the lab host one CPU whose clocks advance by one
// nanosecond for each instruction, so that CPU time is an instruction count.
func CountInstructions() Option {
	return func(c *config) { c.countInstructions = true }
}

// OneCPU boots the hosts with a single CPU. A nested KVM guest hangs when two take turns.
func OneCPU() Option { return func(c *config) { c.oneCPU = true } }
