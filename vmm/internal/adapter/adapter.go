// Package adapter holds what the adapters for all VMMs share.
package adapter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// State is how far a VM has come.
type State int

// The states.
const (
	Unconfigured State = iota
	Created
	Running
	Paused
)

func (s State) String() string {
	return [...]string{"unconfigured", "created", "running", "paused"}[s]
}

// ErrNoAPI says that there is no way to ask a VMM, as opposed to one that fails.
var ErrNoAPI = errors.New("the VMM has no API socket that is free")

const (
	// MaxAnswer bounds all that a VMM sends on one connection.
	MaxAnswer = 1 << 20
	// SetUpTime is the age past which a VMM no longer counts as starting, where nothing else tells.
	SetUpTime = 10 * time.Second
	maxText   = 200
)

// Adapter speaks to one VMM process, for one caller at a time. The methods
// with a context use its API, and may return ErrNoAPI.
type Adapter interface {
	State(ctx context.Context, v proc.View) (State, error)
	// Change takes the VM from Running to Paused, or from Created or Paused to Running.
	Change(ctx context.Context, v proc.View, from State) error
	Config(ctx context.Context, v proc.View, root *proc.Root) (Config, error)
	// ObservedState and StartingConfig stand in for a missing API.
	ObservedState(v proc.View) State
	StartingConfig(v proc.View, root *proc.Root) Config
}

// Config is a VM's configuration in the VMM's own words: nothing in it is checked or resolved.
type Config struct {
	Name        string
	CommandLine string // of the guest's kernel
	NICs        []NIC
	// Bypasses and Uncovered are for people to read.
	Bypasses, Uncovered []string
	Guest               Guest
	// Read and Write name files. The same for directories give all that is below.
	Read, Write, ReadDirs, WriteDirs []string
}

// NIC is a network card with a tap, which is known by name, by descriptor or not at all.
type NIC struct {
	Tap, MAC string
	FDs      []int
}

// Guest is the way to the guest's sensor.
type Guest struct {
	Kind   table.ChannelKind
	Socket Address
	CID    uint32
}

// Address names a listening socket by its path or, if that is empty, by a descriptor other than 0.
type Address struct {
	Path string
	FD   int
}

// In finds the listener among a process's sockets.
func (a Address) In(sockets []proc.Socket) (proc.Socket, bool) {
	i := slices.IndexFunc(sockets, func(s proc.Socket) bool {
		return s.Listening && (s.Name == a.Path || a.Path == "" && a.FD != 0 && s.FD == a.FD)
	})
	if i < 0 {
		return proc.Socket{}, false
	}
	return sockets[i], true
}

// AddFile records a file that the VMM reads, and writes unless readOnly.
func (c *Config) AddFile(name string, readOnly bool) {
	if readOnly {
		c.Read = append(c.Read, name)
	} else {
		c.Write = append(c.Write, name)
	}
}

// Bypass records a network card whose traffic crosses no tap.
func (c *Config) Bypass(kind, name string) {
	c.Bypasses = append(c.Bypasses, named("a "+kind+" network card", name))
}

// Uncover records another channel out of the guest. name may be empty.
func (c *Config) Uncover(what, name string) { c.Uncovered = append(c.Uncovered, named(what, name)) }

// SetHybridVsock records a vsock device whose host end is a Unix socket.
func (c *Config) SetHybridVsock(path string) {
	c.Guest = Guest{Kind: table.HybridVsock, Socket: Address{Path: path}}
	c.Uncover("vsock", path)
}

// Unasked records that the configuration may be out of date.
func (c *Config) Unasked() {
	c.Uncover("any device but a tap or VFIO that only the VMM's API would show, as that can't be asked", "")
}

func named(what, name string) string {
	if name == "" {
		return what
	}
	return fmt.Sprintf("%s (%s)", what, name)
}

// Text makes a VMM's words short and safe to print.
func Text(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "..."
	}
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(child.Escape(text))
}
