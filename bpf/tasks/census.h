// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The programs that user space runs to take in tasks that exist, to list members, and to let them go. One pass over
// the kernel's tasks serves every sandbox.
#pragma once

#include "membership.h"

#define PF_KTHREAD 0x200000
// A longer chain of parents takes more passes.
#define MAX_PARENTS 1024
#define MAX_NESTING 4096

static __always_inline __u32 pid_for_caller(__u64 task)
{
	return pid_at(task, peek(pid, peek(task_struct, bpf_get_current_task(), thread_pid), level));
}

static __always_inline __u32 scope_of(enum scope_kind kind, __u64 id)
{
	__u64 key = (__u64)kind << 62 | id;
	__u32 *number = bpf_map_lookup_elem(&scopes, &key);

	return number ? *number : 0;
}

static __always_inline bool is_seeding(const struct sandbox *sandbox)
{
	return sandbox->state == SANDBOX_SEEDING || sandbox->state == SANDBOX_RESEEDING;
}

static __always_inline int obstruct(struct sandbox *sandbox, __u64 task, enum obstacle obstacle)
{
	sandbox->obstacle_pid = pid_for_caller(task);
	sandbox->obstacle = obstacle;
	return 0;
}

// Takes in a task that exists. A process that is given no exec ID gets one of its own.
__noinline int seed_task(__u64 task, __u32 number, __u64 exec_id)
{
	struct sandbox *sandbox = sandbox_of(number);
	int error;

	if (!sandbox || in_sandbox(task, number) || sandbox->spared == (__u32)peek(task_struct, task, tgid))
		return 0;
	error = admit(task, number, exec_id ?: __sync_fetch_and_add(&sandbox->execs, 1) + 1);
	if (!error)
		__sync_fetch_and_add(&sandbox->seeded, 1);
	else if (error != -EEXIST)
		obstruct(sandbox, task, OBSTACLE_NO_ROOM);
	else if (!in_sandbox(task, number))
		obstruct(sandbox, task, OBSTACLE_OTHER_SANDBOX);
	return 0;
}

// A child that was allocated before its parent joined may appear only after the last pass. This runs once it is
// visible, and before it is woken. It sees io_uring's workers too.
SEC("tp_btf/task_newtask")
int task_newtask(__u64 *ctx)
{
	struct member *parent = live_member(bpf_get_current_task()), *member;
	__u64 child = nullable_arg(ctx, 0);
	struct sandbox *sandbox;
	__u32 number;

	if (parent) {
		seed_task(child, parent->sandbox, parent->exec_id);
		if ((member = member_of(child)))
			member->born = peek(task_struct, child, start_time);
		return 0;
	}
	// Without this, a chain of short-lived processes could stay ahead of the passes.
	number = sandbox_by_cgroup();
	if (number && (sandbox = sandbox_of(number)) && is_seeding(sandbox) &&
	    sandbox->spared != bpf_get_current_pid_tgid() >> 32)
		seed_task(child, number, 0);
	return 0;
}

// Checks a task that lies in a sandbox's scope, and takes it in if the sandbox has come that far.
__noinline int consider(__u64 task, __u32 number)
{
	struct sandbox *sandbox = sandbox_of(number);
	__u32 process = peek(task_struct, task, tgid);
	struct member *member;

	if (!sandbox || sandbox->state >= SANDBOX_ACTIVE || process == sandbox->spared)
		return 0;
	if (process == bpf_get_current_pid_tgid() >> 32)
		return obstruct(sandbox, task, OBSTACLE_SELF);
	if (pid_for_caller(task) == 1)
		return obstruct(sandbox, task, OBSTACLE_INIT);
	if ((member = member_of(task)))
		return member->sandbox == number ? 0 : obstruct(sandbox, task, OBSTACLE_OTHER_SANDBOX);
	if (!sandbox->root_given)
		take_root(task, number);
	if (is_seeding(sandbox)) {
		seed_task((__u64)BPF_CORE_READ((struct task_struct *)task, group_leader), number, 0);
		seed_task(task, number, 0);
	}
	return 0;
}

// A walk up from a task, through its cgroups or its parents.
struct ascent {
	__u64 task;
	__u64 place;
};

static long cgroup_step(__u32 step, struct ascent *ascent)
{
	struct cgroup *cgroup = (struct cgroup *)ascent->place;
	__u32 number = scope_of(SCOPE_CGROUP, BPF_CORE_READ(cgroup, kn, id));

	if (number)
		consider(ascent->task, number);
	ascent->place = (__u64)BPF_CORE_READ(cgroup, self.parent);
	return !ascent->place;
}

// Returns a task's parent, or 0 where the walk ends.
__noinline __u64 consider_parent(__u64 task, __u64 ancestor)
{
	__u32 pid = pid_for_caller(ancestor), number;
	struct sandbox *sandbox;
	struct member *member;

	if (!pid)
		return 0;
	if ((number = scope_of(SCOPE_PROCESS, pid)))
		consider(task, number);
	if (ancestor == task || !(member = member_of(ancestor)))
		return (__u64)BPF_CORE_READ((struct task_struct *)ancestor, real_parent);
	if ((sandbox = sandbox_of(member->sandbox)) && sandbox->scope >> 62 == SCOPE_PROCESS)
		consider(task, member->sandbox);
	return 0;
}

static long parent_step(__u32 step, struct ascent *ascent)
{
	ascent->place = consider_parent(ascent->task, ascent->place);
	return !ascent->place;
}

SEC("iter/task")
int seed(__u64 *ctx)
{
	struct ascent ascent = { .task = nullable_arg(ctx, 1) };
	struct task_struct *task = (struct task_struct *)ascent.task;
	__u32 number;

	if (!task || (BPF_CORE_READ(task, flags) & PF_KTHREAD))
		return 0;
	if ((number = scope_of(SCOPE_ROOT, pid_for_caller(ascent.task))))
		take_root(ascent.task, number);
	ascent.place = (__u64)BPF_CORE_READ(task, cgroups, dfl_cgrp);
	bpf_loop(MAX_NESTING, cgroup_step, &ascent, 0);
	ascent.place = ascent.task;
	bpf_loop(MAX_PARENTS, parent_step, &ascent, 0);
	return 0;
}

SEC("iter/task")
int list_members(__u64 *ctx)
{
	__u64 task = nullable_arg(ctx, 1), leader;
	struct member *member = live_member(task);
	struct listed_member listed;

	if (!member)
		return 0;
	leader = peek(task_struct, task, group_leader);
	if (leader != task && in_sandbox(leader, member->sandbox))
		return 0;
	listed = (struct listed_member){ member->sandbox, pid_for_caller(task), has_ended(task) };
	bpf_seq_write(arg(struct bpf_iter_meta *, 0)->seq, &listed, sizeof(listed));
	return 0;
}

// An update from user space would overwrite the counters that the programs keep beside the state.
SEC("syscall")
int set_state(struct sandbox_request *request)
{
	struct sandbox *sandbox = sandbox_of(request->sandbox);

	if (!sandbox)
		return ENOENT;
	if (request->spare_caller)
		sandbox->spared = bpf_get_current_pid_tgid() >> 32;
	sandbox->obstacle = OBSTACLE_NONE;
	__sync_lock_test_and_set(&sandbox->state, request->state);
	return 0;
}

static long dismiss_step(void *map, __u64 *task, struct member *member, __u32 *number)
{
	__u64 standing = *(volatile __u64 *)&member->standing;

	if ((__u32)standing != *number)
		return 0;
	if (standing >> 32 == RETIRED)
		leave(*task);
	else // This fails if the entry has meanwhile gone to another sandbox's task.
		__sync_val_compare_and_swap(&member->standing, standing, standing | (__u64)RETIRED << 32);
	return 0;
}

// Retires a sandbox's members, and deletes those that were retired before. The kernel reuses a deleted entry at once,
// so user space waits between two runs until no hook can be holding one.
SEC("syscall")
int dismiss(struct sandbox_request *request)
{
	__u32 number = request->sandbox;

	bpf_for_each_map_elem(&members, dismiss_step, &number, 0);
	return 0;
}
