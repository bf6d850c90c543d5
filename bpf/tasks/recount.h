// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The program that user space runs after hooks were missing, to forget the tasks that ended unseen.
#pragma once

#include "membership.h"

// Reports whether an address, which may be freed memory, holds a task that has not been reaped. Its PID must lead
// back to its process: in a thread's exec, two tasks swap theirs.
__noinline int is_task(__u64 address)
{
	struct task_struct *task = (struct task_struct *)address;
	__u64 link = (__u64)BPF_CORE_READ(task, thread_pid, tasks[0].first);
	struct task_struct *holder = (struct task_struct *)(link - field_offset(task_struct, pid_links));
	struct signal_struct *signal = BPF_CORE_READ(task, signal);

	return link && signal && signal == BPF_CORE_READ(holder, signal);
}

// Drops a member whose task has gone. Returns 1 if it stands for a live process.
__noinline int review(__u64 task)
{
	struct member *member = member_of(task);

	if (!member)
		return 0;
	// Its fork is under way.
	if (!member->born && member->generation == generation && !is_task(task))
		return (member->flags & MEMBER_FORKED) && (member->flags & MEMBER_COUNTED);
	// The second look is for a task that swapped its PID during the first.
	if ((!is_task(task) && !is_task(task)) || is_stale(member, peek(task_struct, task, start_time))) {
		leave(task);
		return 0;
	}
	if (peek(task_struct, task, group_leader) != task)
		return 0;
	if (has_ended(task))
		uncount(member);
	return !!(member->flags & MEMBER_COUNTED);
}

// On the stack, the 6.12 verifier would follow every value that the sum takes.
static long recount_step(void *map, __u64 *task, struct member *member, __u32 *number)
{
	struct sandbox *sandbox;

	if (member->sandbox == *number && review(*task) && (sandbox = sandbox_of(*number)))
		sandbox->tally++;
	return 0;
}

// Drops a sandbox's stale members, and counts its processes. With EAGAIN, some came or went meanwhile, and the count
// may be off by those.
SEC("syscall")
int recount(struct sandbox_request *request)
{
	__u32 number = request->sandbox;
	struct sandbox *sandbox = sandbox_of(number);
	__s64 tasks, before, after;

	if (!sandbox)
		return ENOENT;
	tasks = sandbox->tasks;
	before = sandbox->processes;
	sandbox->tally = 0;
	bpf_for_each_map_elem(&members, recount_step, &number, 0);
	after = sandbox->processes;
	__sync_fetch_and_add(&sandbox->processes, sandbox->tally - after);
	return after == before && sandbox->tasks == tasks ? 0 : EAGAIN;
}
