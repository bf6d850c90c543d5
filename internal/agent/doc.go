// Package agent puts sandboxes under their policies: it wires a boundary, a
// network link, the enforcer and the sensor together, and cleans up after them.
//
// An Agent holds what sandboxes share: the state directory, the cgroup
// hierarchy and the way out for events. Each call of Agent.Run is one sandbox.
package agent
