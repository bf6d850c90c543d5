// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Membership, from joining to the last exit, and the events for execs and exits.
#pragma once

#include "judge.h"

#define MAX_CGROUP_DEPTH 32
#define SIGNAL_GROUP_EXIT 0x4

// Returns 0 if the task has joined. It can't if its sandbox has its share of tasks already.
static __always_inline int join(__u64 task, const struct member *member, struct sandbox *sandbox)
{
	if (__sync_fetch_and_add(&sandbox->tasks, 1) < sandbox->max_tasks &&
	    !bpf_map_update_elem(&members, &task, member, BPF_ANY))
		return 0;
	__sync_fetch_and_add(&sandbox->tasks, -1);
	return -EAGAIN;
}

static __always_inline void leave(__u64 task)
{
	struct member *member = member_of(task);
	struct sandbox *sandbox;

	if (!member)
		return;
	sandbox = sandbox_of(member->sandbox);
	if (!bpf_map_delete_elem(&members, &task) && sandbox)
		__sync_fetch_and_add(&sandbox->tasks, -1);
}

// Unlike the fork tracepoint, this sees io_uring's workers, and can fail the fork.
SEC("lsm/task_alloc")
int task_alloc(__u64 *ctx)
{
	struct member *parent = current_member(), child = {};
	struct sandbox *sandbox;

	// An earlier task at this address must leave nothing behind.
	leave(ctx[0]);
	if (!parent)
		return 0;
	child.sandbox = parent->sandbox;
	child.exec_id = parent->exec_id;
	child.flags = parent->flags & MEMBER_BARE;
	sandbox = sandbox_of(child.sandbox);
	if (sandbox && !join(ctx[0], &child, sandbox))
		return 0;
	conclude(OP_FORK, denied_for(REASON_TOO_MANY_TASKS));
	return -EAGAIN;
}

SEC("lsm/task_free")
int task_free(__u64 *ctx)
{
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
		sandbox = bpf_map_lookup_elem(&cgroups, &id);
		if (sandbox)
			return *sandbox;
	}
	return 0;
}

// A task in a sandbox's cgroup joins as it starts a program, before that program is judged. So whatever prepares the
// task needs no permissions, and the workload has not run an instruction.
SEC("lsm/bprm_creds_for_exec")
int bprm_creds_for_exec(__u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member member = {};
	struct sandbox *sandbox;

	if (current_member() || !(member.sandbox = sandbox_by_cgroup()))
		return 0;
	sandbox = sandbox_of(member.sandbox);
	if (!sandbox)
		return -EPERM;
	if (!sandbox->root_dentry) {
		sandbox->pid_level = task->thread_pid->level;
		sandbox->root_mount = (__u64)task->fs->root.mnt;
		// Read back, so that the verifier takes it for a number.
		sandbox->root_mount = mount_of(*(volatile __u64 *)&sandbox->root_mount);
		sandbox->root_namespace = peek(mount, sandbox->root_mount, mnt_ns);
		barrier();
		sandbox->root_dentry = (__u64)task->fs->root.dentry;
	}
	return join(bpf_get_current_task(), &member, sandbox);
}

#define MAX_ARGS_BYTES (64 << 10)
#define LONG_RECORD (sizeof(struct task_record) + 2 * PATH_BYTES + MAX_ARGS_BYTES)

// Sends the record with arguments that don't fit in scratch. The verifier wants a reservation's size to be constant.
static __always_inline void send_long(struct scratch *s, __u64 arguments, __u64 len)
{
	struct counts *c = stamp(&s->record.header);
	__u64 head = sizeof(s->record) + (s->text_len & (2 * PATH_BYTES - 1));
	void *out;

	if (!c)
		return;
	out = has_room(c, &s->record.header, LONG_RECORD) ? bpf_ringbuf_reserve(&events, LONG_RECORD, 0) : NULL;
	if (!out) {
		__sync_fetch_and_add(&c->dropped, 1);
		return;
	}
	barrier_var(len);
	if (len > MAX_ARGS_BYTES) {
		len = MAX_ARGS_BYTES;
		s->record.header.flags |= RECORD_TRUNCATED;
	}
	s->record.args_len = len;
	if (bpf_probe_read_user(out + head, len, (void *)arguments)) {
		s->record.args_len = 0;
		s->record.header.flags |= RECORD_TRUNCATED;
	}
	bpf_probe_read_kernel(out, head, &s->record);
	bpf_ringbuf_submit(out, 0);
}

// Reports the program that has just replaced the current one, with the arguments that it really got.
__noinline int report_exec(struct scratch *s)
{
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	__u64 arguments = mm->arg_start, len = mm->arg_end - arguments;
	verdict_t verdict = ALLOWED;
	void *table;

	if (!s)
		return 0;
	resolve_program(s);
	s->record.path_len = append_path(s);
	table = table_of(s->sandbox);
	// An audited denial has been reported on its own.
	if (table && !is_pathless(s->request.mount))
		verdict = decision(table, match(s, table), ACCESS_EXEC);
	pronounce(&s->record.header, action_of(verdict) == ALLOWED ? verdict : ALLOWED);
	s->record.header.kind = RECORD_EXEC;
	append_directory(s);

	if (len > INLINE_ARGS_BYTES) {
		describe_process(&s->record);
		send_long(s, arguments, len);
		return 0;
	}
	if (bpf_probe_read_user(s->text + (s->text_len & (2 * PATH_BYTES - 1)), len, (void *)arguments)) {
		s->record.header.flags |= RECORD_TRUNCATED;
		len = 0;
	}
	s->record.args_len = len;
	s->text_len += len;
	return send(s);
}

// Counts a record that could not even be built.
static __always_inline void count_lost(__u32 sandbox)
{
	struct record_header header = { .sandbox = sandbox };
	struct counts *c = stamp(&header);

	if (c)
		__sync_fetch_and_add(&c->dropped, 1);
}

SEC("tp_btf/sched_process_exec")
int process_exec(__u64 *ctx)
{
	struct file *file = arg(struct linux_binprm *, 2)->file;
	struct member *member = current_member();
	struct request request = {};
	struct sandbox *sandbox;
	struct scratch *s;
	__u64 exec_id;

	if (!member || !(sandbox = sandbox_of(member->sandbox)))
		return 0;
	exec_id = __sync_fetch_and_add(&sandbox->execs, 1) + 1;
	request.mount = (__u64)file->f_path.mnt;
	request.dentry = (__u64)file->f_path.dentry;
	s = begin(member, &request);
	if (s) {
		s->record.value = exec_id;
		report_exec(s);
		release(s);
	} else {
		count_lost(member->sandbox);
	}
	member->exec_id = exec_id;
	return 0;
}

SEC("tp_btf/sched_process_exit")
int process_exit(__u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_record record = { .header.kind = RECORD_EXIT };
	struct signal_struct *signal = task->signal;
	struct member *leader;

	if (signal->live.counter || !(leader = member_of((__u64)task->group_leader)))
		return 0;
	// Two threads that end together can both see that none is left.
	if (__sync_fetch_and_or(&leader->flags, MEMBER_EXIT_REPORTED) & MEMBER_EXIT_REPORTED)
		return 0;
	record.value = signal->flags & SIGNAL_GROUP_EXIT ? signal->group_exit_code : task->exit_code;
	describe_process(&record);
	emit(&record.header, sizeof(record));
	return 0;
}
