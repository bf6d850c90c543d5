// Package boot is what the two ends of a lab host agree on: the test process
// outside, and the init program inside.
package boot

const (
	// PlanFile holds a Plan, as JSON, in the initramfs.
	PlanFile = "plan.json"
	// RootTag is the 9p tag of the machine's root directory.
	RootTag = "root"
	// BinDir is the tmpfs that a Plan's binaries are copied to.
	BinDir = "/lab/bin"
	// TempDir is a tmpfs for temporary files. /tmp itself stays visible, as
	// the checkout may be there.
	TempDir = "/tmp/lab"
)

// A Plan tells init what to set up and run.
type Plan struct {
	// EarlyModules are files in the initramfs, in load order.
	EarlyModules []string
	// ModuleTree is the machine's directory of this kernel's modules.
	ModuleTree string
	// Modules are loaded by name before the command starts.
	Modules []string
	// Writable maps 9p tags to the directories where writes reach the machine.
	Writable map[string]string
	// Binaries are the machine's files to copy to BinDir.
	Binaries []string

	Args []string
	Env  []string
	Dir  string

	// Marker, then the command's exit status and a newline, ends the output.
	Marker string
}
