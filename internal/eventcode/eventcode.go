// Package eventcode lists the published values of metadata.event_code.
package eventcode

// Code is one of them.
type Code struct {
	// Name is a subject and what became of it, joined by a dot.
	Name string
	// Meaning is Markdown, for the event reference.
	Meaning string
}

// All has every code, in the order of the reference.
var All = []Code{
	{"exec.allowed", "A program started"},
	{"exec.denied", "A program was refused"},
	{"exec.killed", "It was refused, and the caller killed"},
	{"exec.audited", "It would have been refused. `exec.allowed` follows if it starts"},
	{"process.exited", "A process ended, whether or not it had called exec"},
	{"file.allowed", "A traced file operation was allowed"},
	{"file.denied", "A file operation was refused"},
	{"file.killed", "It was refused, and the process killed"},
	{"file.audited", "It would have been refused"},
	{"syscall.traced", "A system call in `trace.syscalls` was made"},
	{"syscall.allowed", "A privileged operation, such as `mount`, was allowed"},
	{"syscall.denied", "It was refused"},
	{"syscall.killed", "It was refused, and the process killed"},
	{"syscall.audited", "It would have been refused"},
	{"module.allowed", "Loading a kernel module was allowed"},
	{"module.denied", "It was refused"},
	{"module.killed", "It was refused, and the process killed"},
	{"module.audited", "It would have been refused"},
	{"connection.opened", "A flow was allowed"},
	{"connection.denied", "A flow or a packet was refused"},
	{"connection.audited", "It would have been refused"},
	{"connection.closed", "A flow ended"},
	{"connection.claimed", "A guest [named a flow's process](crosscheck.md) too late for the flow's own events"},
	{"dns.allowed", "A query was allowed"},
	{"dns.denied", "It was answered on the host, and never left"},
	{"dns.audited", "It would have been denied"},
	{"device.assigned", "The sandbox came to own a [VFIO device](devices.md)"},
	{"device.released", "It no longer does"},
	{"device.denied", "A device was refused to the sandbox, or one of its own to a process outside every sandbox"},
	{"sandbox.started", "The sandbox started"},
	{"sandbox.ended", "It ended. This is its last event"},
	{"sandbox.updated", "It got another policy, or other labels"},
	{"sandbox.reconfigured", "Its manifest changed: a VM got or lost a link or a device, or its guest's sensor answered"},
	{"sandbox.detached", "Enforcement was taken off it"},
	{"sandbox.stopped", "An operator, a hold or a breach stopped it. `sandbox.ended` follows"},
	{"sandbox.frozen", "Its processes were frozen"},
	{"sandbox.isolated", "Its network was cut off"},
	{"sandbox.released", "A freeze or an isolation was lifted"},
	{"grant.given", "It got a grant"},
	{"grant.revoked", "A grant was taken back"},
	{"grant.expired", "A grant's time was up"},
	{"hold.placed", "A hold was placed, which also meets later arrivals"},
	{"hold.lifted", "A hold was lifted"},
	{"agent.started", "The agent started"},
	{"agent.stopped", "The agent stopped. Enforcement goes on without it"},
	{"agent.unloaded", "Palisade's programs were taken out of the kernel"},
	{"agent.heartbeat", "The agent lives. It says so each minute"},
	{"finding.loss", "Events were lost"},
	{"finding.weaker_boundary", "The sandbox runs behind a weaker boundary than its policy's `risk` asks for"},
	{"finding.guest_stream", "The guest broke its protocol"},
	{"finding.breach", "The sandbox reached one of its limits"},
	{"finding.tampering", "A program was missing from its hook or link, or was not first on it"},
	{"finding.policy_rejected", "A changed policy could not be put in force, so the old one still is"},
	{"finding.degraded", "The agent could not do something that a control depends on"},
	{"finding.vmm_escape", "A confined VMM tried to run a program, open a file or connect. `actor.process` is the VMM"},
	{"finding.guest_silent", "A running guest's sensor has gone quiet, and `onSilence` applies"},
	{"finding.unreported_traffic", "The host saw a flow that the guest's sensor [never reported](crosscheck.md)"},
	{"finding.sequence_gap", "A guest's events skipped numbers that it didn't report as dropped"},
}
