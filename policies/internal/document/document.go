// Package document defines one policy file, and reads it from YAML.
//
// The types here are the only description of the format: Parse and Schema both
// walk them. A field's tags give its key, its description, and whether it is
// "required" or, for a list, "filled". A key that a file leaves out keeps its
// zero value, so an absent list is nil and an empty one is not.
package document

import "github.com/palisade-sandbox/palisade/internal/strictyaml"

// Document is one policy file.
type Document struct {
	APIVersion  APIVersion         `key:"apiVersion" is:"required" doc:"The version of the format."`
	Name        Name               `key:"name" doc:"The name in events and in extends. By default, the file's."`
	Extends     []Item[Text]       `key:"extends" doc:"Shipped profiles, other policies' names, or files to build on."`
	Match       map[string]Text    `key:"match" doc:"Labels that a discovered sandbox must have. Not inherited."`
	Mode        Mode               `key:"mode" doc:"Whether denials are carried out or only reported."`
	Risk        Risk               `key:"risk" doc:"How strong a boundary the workload needs."`
	Files       *Files             `key:"files" doc:"What may be read and written."`
	Exec        *Exec              `key:"exec" doc:"What may be run."`
	Syscalls    *Syscalls          `key:"syscalls" doc:"Kernel operations to refuse."`
	Egress      *Egress            `key:"egress" doc:"Where the sandbox may connect. All else is denied."`
	Ingress     *Ingress           `key:"ingress" doc:"Who may connect to the sandbox. All else is denied."`
	Credentials []Item[Credential] `key:"credentials" doc:"Services that the broker calls with a secret added."`
	Devices     Devices            `key:"devices" doc:"Devices that may be passed through."`
	Limits      Limits             `key:"limits" doc:"Budgets for the whole sandbox."`
	OnBreach    Response           `key:"onBreach" doc:"What happens when a limit is hit."`
	OnSilence   Response           `key:"onSilence" doc:"What happens when a running guest's sensor goes quiet."`
	Trace       Trace              `key:"trace" doc:"Which allowed actions are reported."`
}

// Item is an entry of a list, with the line that it starts on.
type Item[T any] = strictyaml.Item[T]

// Files is the files section.
type Files struct {
	Mode     Mode         `key:"mode" doc:"The mode of this section."`
	Read     []Item[Path] `key:"read" doc:"Paths that may be read."`
	Write    []Item[Path] `key:"write" doc:"Paths that may be read and written."`
	ReadOnly []Item[Path] `key:"readOnly" doc:"Paths that may not be written. Grants nothing."`
	Deny     []Item[Path] `key:"deny" doc:"Paths that may not be read, written or run."`
	Kill     []Item[Path] `key:"kill" doc:"As deny, and the process is killed."`
}

// Exec is the exec section.
type Exec struct {
	Mode  Mode         `key:"mode" doc:"The mode of this section."`
	Allow []Item[Path] `key:"allow" doc:"Programs that may be run and read."`
	Deny  []Item[Path] `key:"deny" doc:"Programs that may not be run."`
	Kill  []Item[Path] `key:"kill" doc:"As deny, and the process is killed."`
}

// Syscalls is the syscalls section.
type Syscalls struct {
	Mode Mode              `key:"mode" doc:"The mode of this section."`
	Deny []Item[Operation] `key:"deny" doc:"Operations that fail."`
	Kill []Item[Operation] `key:"kill" doc:"As deny, and the process is killed."`
}

// Egress is the egress section.
type Egress struct {
	Mode    Mode                 `key:"mode" doc:"The mode of this section."`
	Allow   []Item[EgressGrant]  `key:"allow" doc:"Destinations that may be reached."`
	Deny    []Item[EgressDenial] `key:"deny" doc:"Destinations that no grant opens."`
	Proxies []Item[Proxy]        `key:"proxies" doc:"HTTP proxies, whose CONNECT target is judged."`
}

// Ingress is the ingress section.
type Ingress struct {
	Mode  Mode                 `key:"mode" doc:"The mode of this section."`
	Allow []Item[IngressGrant] `key:"allow" doc:"Sources that may connect."`
	Deny  []Item[Peer]         `key:"deny" doc:"Sources that no grant admits."`
}

// Peer is what all network rules have.
type Peer struct {
	CIDR     CIDR     `key:"cidr" doc:"A range of addresses, or one address."`
	Ports    []Ports  `key:"ports" is:"filled" doc:"Ports, and ranges such as 8000-8100."`
	Protocol Protocol `key:"protocol" doc:"By default tcp in a grant, and all of them in a denial."`
}

// IngressGrant is an entry of ingress.allow.
type IngressGrant struct{ Peer }

// EgressDenial is an entry of egress.deny.
type EgressDenial struct {
	Host Host `key:"host" doc:"A host name, where * is one label and ** one or more."`
	Peer
}

// EgressGrant is an entry of egress.allow.
type EgressGrant struct {
	EgressDenial
	Inspect Inspect `key:"inspect" doc:"Where a flow must show an allowed name."`
	Private Flag    `key:"private" doc:"Whether the rule opens private addresses too."`
}

// Credential is an entry of credentials.
type Credential struct {
	Name    Label     `key:"name" is:"required" doc:"The sandbox calls http://NAME.palisade.internal/."`
	URL     URL       `key:"url" is:"required" doc:"Where calls are forwarded."`
	Header  Token     `key:"header" is:"required" doc:"The header that carries the secret."`
	Scheme  Token     `key:"scheme" doc:"A word before the secret, such as Bearer."`
	Secret  Name      `key:"secret" is:"required" doc:"The secret's name in the agent's secrets directory."`
	Methods []Method  `key:"methods" is:"filled" doc:"The HTTP methods that may be used."`
	Paths   []URLPath `key:"paths" is:"filled" doc:"The paths that may be called."`
	Tools   Tools     `key:"tools" doc:"The MCP tools that may be called."`
}

// Tools limits the MCP tools of a credential.
type Tools struct {
	Allow   []Text `key:"allow" doc:"Tools that may be called."`
	Approve []Text `key:"approve" doc:"Tools that need an operator's grant."`
}

// Devices is the devices section.
type Devices struct {
	VFIO []Device `key:"vfio" doc:"PCI addresses, or vendor:device pairs."`
	Max  Count    `key:"max" doc:"How many devices the sandbox may hold."`
}

// Limits is the limits section. Zero is no limit.
type Limits struct {
	Duration    Duration `key:"duration" doc:"Running time, such as 30m."`
	EgressBytes Size     `key:"egressBytes" doc:"Bytes sent, such as 1GiB."`
	Processes   Count    `key:"processes" doc:"Processes."`
	Denials     Count    `key:"denials" doc:"Distinct denied targets."`
	Requests    Count    `key:"requests" doc:"Brokered calls."`
	Repeats     Count    `key:"repeats" doc:"Identical brokered calls in a row."`
	Tokens      Count    `key:"tokens" doc:"Model usage that brokered replies report."`
}

// Trace is the trace section.
type Trace struct {
	Files    Detail       `key:"files" doc:"Which file accesses are reported."`
	Ignore   []Item[Path] `key:"ignore" doc:"Paths whose allowed reads and writes aren't reported."`
	Syscalls []Syscall    `key:"syscalls" doc:"System calls to report, or all."`
}
