// Package agent keeps a host's sandboxes under their policies. It wires the
// enforcer, the sensor and the spool together, and serves the control API.
//
// All that a restart needs is in the kernel: each sandbox's rules, and beside
// them a record of what was asked for. A change stores the record and then puts
// it in force, and a restart puts every record in force again. So the agent can
// be killed at any point.
package agent
