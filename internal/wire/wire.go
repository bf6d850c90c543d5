// Package wire is what the host and a sandbox's init agree on: the framing of
// their streams, and the names by which they find them.
package wire

// The protocols that this build speaks. An agent can meet the sensor of an
// older build, so SensorVersion changes only when the two couldn't work together.
const (
	Version       = 2
	SensorVersion = 1
)

// The streams, as indexes into PortNames and as offsets from FirstStreamFD.
const (
	// Control carries GuestMessages and HostMessages.
	Control = iota
	// Stdio carries standard input one way and standard output the other.
	Stdio
	// Stderr carries standard error.
	Stderr
	// Streams is how many there are.
	Streams
)

// PortNames names the streams' virtio-serial ports in a VM.
var PortNames = [Streams]string{"palisade.control", "palisade.stdio", "palisade.stderr"}

// SensorPort names the port that carries SensorMessages and AgentMessages.
const SensorPort = "palisade.sensor"

// SensorVsockPort is where a sensor that runs under another init listens for the same.
const SensorVsockPort = 7254

// The one argument of palisade-guest, as an init.
const (
	ModeVM      = "vm"
	ModeProcess = "process"
)

// The descriptors that init inherits in ModeProcess.
const (
	// FirstStreamFD starts the streams.
	FirstStreamFD = 3
	// FirstDirectFD starts the caller's standard input, output and error.
	// Those that are relayed instead are closed.
	FirstDirectFD = FirstStreamFD + Streams
	// CgroupFD is the workload's cgroup, or closed.
	CgroupFD = FirstDirectFD + 3
)

// What init finds in a VM.
const (
	// ModuleDir holds kernel modules, to be loaded in the order of their names.
	ModuleDir = "/modules"
	// RootDir holds the default root.
	RootDir = "/default"
	// RootTag and WorkspaceTag name the virtiofs shares.
	RootTag      = "root"
	WorkspaceTag = "workspace"
)

// Size limits, in bytes.
const (
	// MaxGuestMessage bounds what a guest can make the host allocate.
	MaxGuestMessage = 1 << 20
	// MaxHostMessage leaves room for the longest command that Linux runs.
	MaxHostMessage = 8 << 20
	// MaxAgentMessage holds a batch of paths, or a part of a table.
	MaxAgentMessage = 1 << 20
	// MaxChunk is the most data in a Chunk.
	MaxChunk = 64 << 10
)
