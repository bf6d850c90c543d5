// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// How tasks join and leave a sandbox, and how many it may have.
#pragma once

#include "report.h"

#define MAX_CGROUP_DEPTH 32
#define CLONE_THREAD 0x10000
#define CLONE_INTO_CGROUP 0x200000000ULL
#define PF_EXITING 0x4

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct process_limit);
} limits SEC(".maps");

static __always_inline __s64 *all_tasks(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&population, &zero);
}

static __always_inline void count_task(__s64 change)
{
	__s64 *all = all_tasks();

	if (all)
		__sync_fetch_and_add(all, change);
}

// Once members is three quarters full, a sandbox may fork only while it holds less than a sixteenth of what is free.
// So a few large sandboxes can't make the small ones' forks fail.
static __always_inline bool is_crowding(const struct sandbox *sandbox)
{
	__s64 *all = all_tasks(), half = sandbox->max_tasks, free = 2 * half - (all ? *all : 0);

	return 2 * free <= half && 16 * sandbox->tasks >= free;
}

// Returns 0 if the task has joined, -ENOENT if the sandbox is ending, and -EEXIST if the task is a member already.
// The count comes first, so that whoever ends the sandbox and then reads 0 knows that nothing will join.
static __always_inline int join(__u64 task, const struct member *member, struct sandbox *sandbox)
{
	int error = -EAGAIN;

	if (__sync_fetch_and_add(&sandbox->tasks, 1) < sandbox->max_tasks)
		error = 0;
	if (*(volatile __u32 *)&sandbox->state == SANDBOX_LEAVING)
		error = -ENOENT;
	if (!error)
		error = bpf_map_update_elem(&members, &task, member, BPF_NOEXIST);
	if (error)
		__sync_fetch_and_add(&sandbox->tasks, -1);
	else
		count_task(1);
	return error;
}

static __always_inline void leave(__u64 task)
{
	struct member *member = member_of(task);
	struct sandbox *sandbox;

	if (!member)
		return;
	sandbox = sandbox_of(member->sandbox);
	if (bpf_map_delete_elem(&members, &task))
		return;
	count_task(-1);
	if (sandbox)
		__sync_fetch_and_add(&sandbox->tasks, -1);
}

// Stops counting a process. Only the first call has an effect.
static __always_inline void uncount(struct member *leader)
{
	struct sandbox *sandbox = sandbox_of(leader->sandbox);

	if (sandbox && (__sync_fetch_and_and(&leader->flags, ~MEMBER_COUNTED) & MEMBER_COUNTED))
		__sync_fetch_and_add(&sandbox->processes, -1);
}

static __always_inline bool has_ended(__u64 task)
{
	return !(__u32)peek(signal_struct, peek(task_struct, task, signal), live.counter);
}

// Gives a sandbox that has no root yet that of a task, and its PID namespace.
__noinline int take_root(__u64 task, __u32 number)
{
	struct sandbox *sandbox = sandbox_of(number);
	__u64 fs = peek(task_struct, task, fs);

	if (!sandbox || sandbox->root_dentry || !fs)
		return 0;
	sandbox->pid_level = peek(pid, peek(task_struct, task, thread_pid), level);
	sandbox->root_mount = peek(fs_struct, fs, root.mnt);
	// Read back, so that the verifier takes it for a number.
	sandbox->root_mount = mount_of(*(volatile __u64 *)&sandbox->root_mount);
	sandbox->root_namespace = peek(mount, sandbox->root_mount, mnt_ns);
	barrier();
	sandbox->root_dentry = peek(fs_struct, fs, root.dentry);
	return 0;
}

// Makes a member of a task that wasn't born one, with join's result. A thread shares its leader's exec ID.
__noinline int admit(__u64 task, __u32 number, __u64 exec_id)
{
	struct member member = { .sandbox = number, .exec_id = exec_id }, *leader;
	struct sandbox *sandbox = sandbox_of(number);
	__u64 leading = peek(task_struct, task, group_leader);
	int error;

	if (!sandbox)
		return -ENOENT;
	take_root(task, number);
	member.born = peek(task_struct, task, start_time);
	if (leading != task) {
		if ((leader = member_of(leading)) && leader->sandbox == number) {
			member.flags = leader->flags & MEMBER_COUNTED;
			member.exec_id = leader->exec_id;
		}
		return join(task, &member, sandbox);
	}
	member.flags = MEMBER_COUNTED;
	__sync_fetch_and_add(&sandbox->processes, 1);
	if ((error = join(task, &member, sandbox)))
		__sync_fetch_and_add(&sandbox->processes, -1);
	else if (has_ended(task) && (leader = member_of(task)))
		uncount(leader);
	return error;
}

// Counts one more process, unless the verdict blocks it.
static __always_inline verdict_t count_process(struct sandbox *sandbox, __u32 number)
{
	struct process_limit *limit = bpf_map_lookup_elem(&limits, &number);
	__s64 before = __sync_fetch_and_add(&sandbox->processes, 1), max;

	if (!limit)
		return ALLOWED;
	max = bpf_ktime_get_boot_ns() < limit->raised_until ? limit->raised : limit->max;
	if (!max || before < max)
		return ALLOWED;
	if (limit->audited)
		return denied_for(REASON_PROCESS_LIMIT) | MARK_AUDITED << 8;
	__sync_fetch_and_add(&sandbox->processes, -1);
	return denied_for(REASON_PROCESS_LIMIT);
}

// Unlike the fork tracepoint, this sees io_uring's workers, and can fail the fork.
SEC("lsm/task_alloc")
int task_alloc(__u64 *ctx)
{
	struct member *parent = current_member(), child = { .generation = generation };
	struct sandbox *sandbox;
	int error;

	// Another generation has the say.
	if (!parent && live_member(bpf_get_current_task()))
		return 0;
	// An earlier task at this address must leave nothing behind.
	leave(ctx[0]);
	if (!parent || !(sandbox = sandbox_of(parent->sandbox)))
		return 0;
	// This needs only an O_PATH descriptor, and would do what a write to cgroup.procs may not.
	if (ctx[1] & CLONE_INTO_CGROUP)
		return refuse(OP_FORK);
	if (is_crowding(sandbox)) {
		conclude(OP_FORK, denied_for(REASON_TOO_MANY_TASKS));
		return -EAGAIN;
	}
	child.sandbox = parent->sandbox;
	child.exec_id = parent->exec_id;
	child.flags = parent->flags & (MEMBER_BARE | MEMBER_COUNTED);
	if (!(ctx[1] & CLONE_THREAD)) {
		if (conclude(OP_FORK, count_process(sandbox, child.sandbox)))
			return -EAGAIN;
		child.flags |= MEMBER_COUNTED | MEMBER_FORKED;
	}
	if (!(error = join(ctx[0], &child, sandbox)))
		return 0;
	if (child.flags & MEMBER_FORKED)
		__sync_fetch_and_add(&sandbox->processes, -1);
	if (error == -ENOENT)
		return 0;
	conclude(OP_FORK, denied_for(REASON_TOO_MANY_TASKS));
	return -EAGAIN;
}

SEC("lsm/task_free")
int task_free(__u64 *ctx)
{
	struct member *member = member_of(ctx[0]);

	if (!member)
		return 0;
	// A fork that fails after task_alloc has no exit.
	if ((member->flags & MEMBER_FORKED) && !(peek(task_struct, ctx[0], flags) & PF_EXITING))
		uncount(member);
	leave(ctx[0]);
	return 0;
}

// The sandbox of the outermost registered cgroup that holds the current task, or 0.
__noinline __u32 sandbox_by_cgroup(void)
{
	for (int level = 0; level < MAX_CGROUP_DEPTH; level++) {
		__u64 id = bpf_get_current_ancestor_cgroup_id(level);
		__u32 *sandbox;

		if (!id)
			break;
		sandbox = bpf_map_lookup_elem(&scopes, &id);
		if (sandbox)
			return *sandbox;
	}
	return 0;
}

// A task that enters a sandbox's cgroup joins as it starts a program, before that program is judged. So whatever
// prepares the task needs no permissions, and the workload has not run an instruction.
SEC("lsm/bprm_creds_for_exec")
int bprm_creds_for_exec(__u64 *ctx)
{
	__u64 task = bpf_get_current_task();
	struct sandbox *sandbox;
	__u32 number;
	int error;

	if (member_of(task) || !(number = sandbox_by_cgroup()) || !(sandbox = sandbox_of(number)))
		return 0;
	if (sandbox->state == SANDBOX_CHECKING || sandbox->spared == bpf_get_current_pid_tgid() >> 32)
		return 0;
	error = admit(task, number, 0);
	return !error || error == -ENOENT || error == -EEXIST ? 0 : -EAGAIN;
}
