// Package agent puts sandboxes under their policies: it wires a boundary, a
// network link, the enforcer and the sensor together, and cleans up after them.
//
// A host is what any number of sandboxes share: the kernel's programs, their
// ring and the way out for events. A sandbox is one workload's share of that.
// Run is a private agent: one host with one sandbox, for the life of a command.
package agent
