// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The part of a record that says which process acted.
#pragma once

#include "verdict.h"

// A process's ID in the PID namespace that its sandbox started in; 0 if it has none there.
static __always_inline __u32 pid_at(__u64 task, __u32 level)
{
	__u64 pid = peek(task_struct, peek(task_struct, task, group_leader), thread_pid);

	if (level > (__u32)peek(pid, pid, level))
		return 0;
	return peek(upid, pid + field_offset(pid, numbers) + level * bpf_core_type_size(struct upid), nr);
}

// Fills in the current process, with its IDs at a level of PID namespace.
static __always_inline void describe_task(struct task_record *record, __u32 level)
{
	struct task_struct *task = bpf_get_current_task_btf();
	// The verifier searches all the kernel's types for each pointer that is read straight from the task, and
	// this is in most programs.
	__u64 cred = peek(task_struct, task, cred);

	record->start_time = peek(task_struct, peek(task_struct, task, group_leader), start_time);
	record->pid = pid_at((__u64)task, level);
	record->parent_pid = pid_at(peek(task_struct, task, real_parent), level);
	record->uid = peek(cred, cred, uid.val);
	record->gid = peek(cred, cred, gid.val);
	((__u64 *)record->name)[0] = ((__u64 *)task->comm)[0];
	((__u64 *)record->name)[1] = ((__u64 *)task->comm)[1];
}

// What a record needs from the maps. A decision that has looked them up keeps this.
struct actor {
	__u64 exec_id;
	__u32 sandbox;
	__u32 pid_level;
	__u64 vmm;
};

static __always_inline struct actor actor_of(const struct member *member, const struct sandbox *sandbox)
{
	return (struct actor){ member->exec_id, member->sandbox, sandbox->pid_level, sandbox->vmm };
}

// Fills in the current member. This and the other functions that aren't static are global so that the verifier
// checks each once for a program, not once for every path that reaches it. In return they must test their pointers.
__noinline int describe_member(struct task_record *record, const struct actor *actor)
{
	if (!record || !actor)
		return 0;
	record->header.sandbox = actor->sandbox;
	record->exec_id = actor->exec_id;
	describe_task(record, actor->pid_level);
	// A VMM's denials have one reason, whichever check made them. Running out of tasks is no attempt to get out.
	if (actor->vmm && record->header.action >= ACTION_DENY && record->header.reason < REASON_TOO_MANY_TASKS)
		record->header.reason = REASON_VMM_CONFINED;
	return 0;
}

// The same, for a caller that has no actor.
__noinline int describe_process(struct task_record *record)
{
	struct member *member = member_of(bpf_get_current_task());
	struct sandbox *sandbox;
	struct actor actor;

	if (!member || !(sandbox = sandbox_of(member->sandbox)))
		return 0;
	actor = actor_of(member, sandbox);
	return describe_member(record, &actor);
}

// Carries out and reports a verdict on an operation that has no path. Returns the hook's result.
__noinline int conclude_operation(__u32 operation, verdict_t verdict, __u32 policy_tag)
{
	struct task_record record = { .header.kind = RECORD_OPERATION, .value = operation };

	if (action_of(verdict) == ALLOWED)
		return 0;
	record.header.policy_tag = policy_tag;
	pronounce(&record.header, verdict);
	describe_process(&record);
	emit(&record.header, sizeof(record));
	return blocks(verdict);
}

// The verifier can't see what a global function returns, and wants an LSM program's result to be 0 or an error.
// The barrier keeps the compiler from turning the test into arithmetic.
static __always_inline int hook_result(int blocked)
{
	barrier_var(blocked);
	return blocked > 0 ? -EPERM : 0;
}

static __always_inline int conclude(enum operation operation, verdict_t verdict)
{
	return hook_result(conclude_operation(operation, verdict, 0));
}

static __always_inline int refuse(enum operation operation)
{
	return conclude(operation, denied_for(REASON_SELF_PROTECTION));
}
