// Package table defines the compiled form of a policy: what the policies
// package writes and the kernel programs read.
package table

// Table holds the files, exec, syscalls and trace sections as one immutable
// array of cells: a header, decision records, and a byte automaton over paths.
//
// A state is a pair (base, row). Its move on byte c is the cell at base+c if
// that cell's label is c, and otherwise the cell at row+c. A row has a move
// for every byte from 1 to 255, or one for all (see OneMove). So a step takes one or two loads
// however many rules there are, and a state stores only what sets it apart
// from its row. No two states share a base, since the cell at base itself,
// whose label is 0, holds the state's Outcome. Every base+255 and row+255 lies
// inside the table.
type Table []uint64

// Version is the layout that this package reads and writes.
const Version = 1

// Places of the header's cells.
const (
	// CellVersion holds Version.
	CellVersion = 0
	// CellFlags holds Flags.
	CellFlags = 1
	// CellStart holds the move into the state that precedes a path's first "/".
	CellStart = 2
	// CellMemoryExec holds the Decision for running a program that has no path.
	CellMemoryExec = 3
	// CellFixedMounts holds the Decision for changing mounts and making device
	// nodes: a denial when the policy has files or exec.
	CellFixedMounts = 4
	// CellUnresolved starts the record for a path that can't be resolved. An
	// access is denied there if the policy could deny it anywhere.
	CellUnresolved = 5
	// CellOperations starts one Decision for each Operation.
	CellOperations = 8
	// CellTag holds the policy's tag. It comes after the room for operations.
	CellTag = 39
	// CellTraced starts a bitmap of the traced system calls, by number.
	CellTraced = 40
	// CellTracedCompat starts the same for the 32-bit interface.
	CellTracedCompat = 56
	// HeaderCells is the header's length.
	HeaderCells = 72
)

// Flags are a table's switches.
type Flags uint64

// The switches in CellFlags.
const (
	// JudgesFiles is set if some path can't be read or written.
	JudgesFiles Flags = 1 << iota
	// JudgesExec is set if some program can't be run.
	JudgesExec
	// TraceChanges reports allowed changes to files.
	TraceChanges
	// TraceReads reports allowed reads.
	TraceReads
	// TraceSyscalls is set if a bitmap of traced calls has a bit set.
	TraceSyscalls
)

// Access is a kind of access to a path, and its place in a decision record.
type Access uint8

// A decision record has one Decision for each of these.
const (
	Read Access = iota
	Write
	Exec
	RecordCells = 3
)

// Operation is something that the syscalls section can refuse.
type Operation uint8

// The operations, in the order of their cells.
const (
	OpPtrace Operation = iota
	OpMount
	OpBPF
	OpModule
	OpKexec
	OpPerf
	OpUserns
	OpChroot
	OpSettime
	OpRawsocket
	OpIOUring
)

// OperationNames gives each Operation's name in a policy.
var OperationNames = [...]string{
	"ptrace", "mount", "bpf", "module", "kexec", "perf", "userns", "chroot", "settime", "rawsocket", "io_uring",
}

// Action is what a decision does.
type Action uint8

// The actions, weakest first.
const (
	Allow Action = iota
	Deny
	Kill
)

// Marks qualify a decision.
type Marks uint8

// The marks.
const (
	// Audited reports a denial or kill without carrying it out.
	Audited Marks = 1 << iota
	// Untraced keeps an allowed access out of the events.
	Untraced
	// Guarded, on a Write decision, marks a strict ancestor of an anchored
	// readOnly, deny or kill rule: no symbolic link may be put there.
	Guarded
	// GuardAudited is set with Guarded if all such rules are audited.
	GuardAudited
	// Named, on a Write decision, marks a path that a write rule without wildcards grants.
	Named
)

// Decision is the verdict on one kind of access.
type Decision struct {
	Action Action
	Marks  Marks
	// Rule indexes the policy's rules; 0 is the default.
	Rule uint32
}

// Cell encodes d.
func (d Decision) Cell() uint64 {
	return uint64(d.Action) | uint64(d.Marks)<<8 | uint64(d.Rule)<<32
}

// Blocks reports whether the operation fails.
func (d Decision) Blocks() bool { return d.Action != Allow && d.Marks&Audited == 0 }

// Decision decodes the cell at place.
func (t Table) Decision(place uint32) Decision {
	cell := t[place]
	return Decision{Action: Action(cell), Marks: Marks(cell >> 8), Rule: uint32(cell >> 32)}
}

// Flags returns the table's switches.
func (t Table) Flags() Flags { return Flags(t[CellFlags]) }

// Tag names the policy that t was compiled from. Records carry it, so that a
// rule's index is looked up in the policy that decided.
func (t Table) Tag() uint32 { return uint32(t[CellTag]) }
