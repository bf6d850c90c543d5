// Package config reads the agent's configuration file.
package config

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// Config is the agent's configuration. A zero field asks for its default.
type Config struct {
	// DNS lists the resolvers of sandboxes that name none.
	DNS []netip.Addr
	// SocketGroup is the name or number of a group that may use the control socket.
	SocketGroup string
	// Pins is the directory, on a BPF file system, that holds the kernel's state.
	Pins  string
	Spool Spool
	// Discover lists the kinds of sandbox that the agent finds by itself.
	Discover []string
	// DefaultPolicy names the policy of those that no match selects.
	DefaultPolicy string
	// VMMPaths are files and directories that every confined VMM may open.
	VMMPaths []string
	// DeviceDelegates are programs that may open a sandbox's device, to pass it on.
	DeviceDelegates []string
	// Silence is how long a running guest's sensor may be quiet, and GuestWait how long it gets to answer at first.
	Silence, GuestWait time.Duration

	Sinks  []Sink
	Redact Redact
	// Metrics is the address on which metrics and health are served, if any.
	Metrics string
	// Heartbeat is how often the agent says that it lives.
	Heartbeat time.Duration
}

// Spool bounds the events that are kept on disk.
type Spool struct {
	MaxBytes int64
	Keep     time.Duration
}

// file is the configuration as it is written.
type file struct {
	DNS         resolvers `key:"dns"`
	SocketGroup group     `key:"socketGroup"`
	Pins        directory `key:"pins"`
	Spool       struct {
		MaxBytes spoolSize           `key:"maxBytes"`
		Keep     strictyaml.Duration `key:"keep"`
	} `key:"spool"`
	Discover        []source            `key:"discover"`
	DefaultPolicy   policyName          `key:"defaultPolicy"`
	VMMPaths        []absolutePath      `key:"vmmPaths"`
	DeviceDelegates []absolutePath      `key:"deviceDelegates"`
	Silence         silence             `key:"silence"`
	GuestWait       strictyaml.Duration `key:"guestWait"`

	Sinks     sinks         `key:"sinks"`
	Redact    redaction     `key:"redact"`
	Metrics   listenAddress `key:"metrics"`
	Heartbeat heartbeat     `key:"heartbeat"`

	SecretsDir struct{} `key:"secretsDir" is:"unsupported"`
}

var format = strictyaml.Format{Noun: "configuration", IfLarge: "check that it is the agent's configuration"}

// Load reads the file at path, or with no path returns the defaults. The error
// has a line for each problem, in the form "FILE:LINE: what is wrong; what to do".
func Load(path string) (Config, error) {
	if path == "" {
		return Config{}, nil
	}
	in, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("can't read the configuration: %w", err)
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, strictyaml.MaxBytes+1))
	if err != nil {
		return Config{}, fmt.Errorf("can't read the configuration: %w", err)
	}
	return parse(path, data)
}

func parse(path string, data []byte) (Config, error) {
	f, _, err := strictyaml.Decode[file](format, path, data)
	if err != nil {
		return Config{}, err
	}
	redact, _ := f.Redact.compile() // it has been checked
	return Config{
		DNS:         f.DNS.distinct(),
		SocketGroup: string(f.SocketGroup),
		Pins:        string(f.Pins),
		Spool:       Spool{MaxBytes: int64(f.Spool.MaxBytes), Keep: time.Duration(f.Spool.Keep)},

		Discover: texts(f.Discover), DefaultPolicy: string(f.DefaultPolicy),
		VMMPaths: texts(f.VMMPaths), DeviceDelegates: texts(f.DeviceDelegates),
		Silence: time.Duration(f.Silence), GuestWait: time.Duration(f.GuestWait),

		Sinks: f.Sinks.plain(), Redact: redact, Metrics: string(f.Metrics), Heartbeat: time.Duration(f.Heartbeat),
	}, nil
}
