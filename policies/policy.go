// Package policies reads sandbox policies and compiles them for the kernel.
//
// Load parses, validates and merges a policy. Compile turns it into the table
// that the kernel programs read, and Evaluator reaches the same decisions rule
// by rule, as the reference that the table is tested against.
package policies

import (
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// Policy is a valid policy, merged with all that it extends. It is immutable,
// and safe for concurrent use.
type Policy struct {
	name, version string
	tag           uint32

	// rules gives each rule's FILE:LINE by its index. rules[0] is "default".
	rules    []string
	keys     []Key
	sections map[string]SectionState
	warnings []string

	// Each list of rules is in the order of their indexes.
	paths           []pathRule
	operations      []operationRule
	egress, ingress []netRule
	proxies         []proxyRule

	settings                    settings
	auditsLimits, auditsSilence bool
	// files and grants are what the policy was made from.
	files  []keptFile
	grants []keptGrant
	// statements explains all that isn't a rule.
	statements []Statement
}

// Key is a key that a policy uses.
type Key struct {
	// Path joins the names that lead to the key with dots, as in "egress.allow.host".
	Path string `json:"path"`
	// Where is the FILE:LINE of its first use.
	Where string `json:"where"`
}

// SectionState says how a section treats what none of its rules match.
type SectionState struct {
	// Present is set if the policy, or one that it extends, has the section.
	Present bool `json:"present"`
	// Allowlist is set if the section denies whatever it doesn't grant. It is
	// always set for egress and ingress, present or not.
	Allowlist bool `json:"allowlist"`
	// Audited is set if the section is in audit mode, so that those default
	// denials are only reported. A rule keeps the mode of its own file.
	Audited bool `json:"audited"`
}

// pathKind is the list that a path rule is in.
type pathKind uint8

const (
	filesRead pathKind = iota
	filesWrite
	filesReadOnly
	filesDeny
	filesKill
	execAllow
	execDeny
	execKill
	traceIgnore
	pathKinds
)

// pathRule is a glob of files, exec or trace.ignore.
type pathRule struct {
	index   uint32
	kind    pathKind
	audited bool   // never set on a grant
	text    string // the glob as it was written
	glob    glob.Glob
	// asWritten keeps the rule from covering what its prefix resolves to.
	asWritten bool
}

// operationRule is an entry of the syscalls section.
type operationRule struct {
	index     uint32
	operation table.Operation
	action    table.Action
	audited   bool
}

// netRule is an entry of egress or ingress. It has either a host or a cidr.
type netRule struct {
	index   uint32
	deny    bool
	audited bool // never set on a grant

	host string       // lower case, with no final dot
	cidr netip.Prefix // with no host bits, and never IPv4-mapped
	// protocol is tcp, udp or icmp. It is empty, for all protocols, only in a denial.
	protocol string
	// ports is empty, for all ports, only in a denial or for icmp.
	ports []portRange
	// inspect is tls, http or none, or empty for the default.
	inspect string
	private bool
}

// portRange includes both of its ends, which are never 0.
type portRange struct{ first, last uint16 }

// proxyRule is an entry of egress.proxies.
type proxyRule struct {
	index   uint32
	address netip.AddrPort
}

// Name returns the policy's name.
func (p *Policy) Name() string { return p.name }

// Version returns a digest of what the policy means. Its name, layout,
// comments and the order of its rules don't count.
func (p *Policy) Version() string { return p.version }

// Tag is a number, never 0, that changes with the name, the version, and the
// order and places of the rules. The policy's compiled forms carry it.
func (p *Policy) Tag() uint32 { return p.tag }

// Risk returns low, medium or high.
func (p *Policy) Risk() string { return string(p.settings.Risk) }

// Warnings describes what is valid in the policy but probably not intended.
func (p *Policy) Warnings() []string { return slices.Clone(p.warnings) }

// Keys lists every key that the policy, or one that it extends, uses, once
// each. A key follows the one that holds it.
func (p *Policy) Keys() []Key { return slices.Clone(p.keys) }

// Section returns the state of files, exec, syscalls, egress or ingress.
func (p *Policy) Section(name string) SectionState { return p.sections[name] }

// Rules gives each rule's FILE:LINE by its index. The first is "default".
func (p *Policy) Rules() []string { return slices.Clone(p.rules) }
