package document

import (
	"fmt"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/internal/syscalls"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// The strings with few values. Where values can be compared, Choices lists the weakest first.
type (
	// APIVersion is the version of the format.
	APIVersion string
	// Mode says whether denials are carried out.
	Mode string
	// Risk is how far a workload is distrusted.
	Risk string
	// Response is what happens to a sandbox that misbehaves.
	Response string
	// Detail says which file accesses are reported.
	Detail string
	// Protocol is a transport protocol.
	Protocol string
	// Inspect says where a flow shows its host name.
	Inspect string
	// Flag is true or false.
	Flag string
	// Operation is one of table.OperationNames.
	Operation string
)

// Choices lists the values.
func (APIVersion) Choices() []string { return []string{"palisade/v1"} }

// Choices lists the values.
func (Mode) Choices() []string { return []string{"audit", "enforce"} }

// Choices lists the values.
func (Risk) Choices() []string { return []string{"low", "medium", "high"} }

// Choices lists the values.
func (Response) Choices() []string { return []string{"alert", "isolate", "freeze", "stop"} }

// Choices lists the values.
func (Detail) Choices() []string { return []string{"denied", "changes", "all"} }

// Choices lists the values.
func (Protocol) Choices() []string { return []string{"tcp", "udp", "icmp"} }

// Choices lists the values.
func (Inspect) Choices() []string { return []string{"none", "http", "tls"} }

// Choices lists the values.
func (Flag) Choices() []string { return []string{"false", "true"} }

// Choices lists the values.
func (Operation) Choices() []string { return table.OperationNames[:] }

// Parse implements strictyaml.Scalar.
func (o *Operation) Parse(text string) error {
	name, err := strictyaml.Choose(text, o.Choices())
	if _, _, isCall := syscalls.Lookup(text); err != nil && isCall {
		return fmt.Errorf("is a system call, but the kernel's security hooks refuse whole operations, not single calls; use one of %s, or report it with trace.syscalls",
			strings.Join(o.Choices(), ", "))
	}
	*o = Operation(name)
	return err
}

// Syscall is a system call's name, or "all".
type Syscall string

// Parse implements strictyaml.Scalar.
func (s *Syscall) Parse(text string) error {
	name := strings.ToLower(text)
	if _, _, ok := syscalls.Lookup(name); !ok && name != "all" {
		if near := strictyaml.Nearest(name, syscalls.Names()); near != "" {
			return fmt.Errorf("isn't a system call; did you mean %q?", near)
		}
		return fmt.Errorf("isn't a system call; use a name from syscalls(2), or %q", "all")
	}
	*s = Syscall(name)
	return nil
}

// Parse implements strictyaml.Scalar.
func (p *Protocol) Parse(text string) error {
	name, err := strictyaml.Choose(text, p.Choices())
	*p = Protocol(name)
	return err
}
