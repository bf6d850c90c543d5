// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The events for execs and exits. Two generations may both get here, and the first one reports.
#pragma once

#include "judge.h"
#include "membership.h"

#define SIGNAL_GROUP_EXIT 0x4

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
	table = table_of(s->actor.sandbox);
	// An audited denial has been reported on its own.
	if (table && !is_pathless(s->request.mount))
		verdict = decision(table, match(s, table), ACCESS_EXEC);
	if (table)
		tag(s, table);
	pronounce(&s->record.header, action_of(verdict) == ALLOWED ? verdict : ALLOWED);
	s->record.header.kind = RECORD_EXEC;
	append_directory(s);

	if (len > INLINE_ARGS_BYTES) {
		describe_member(&s->record, &s->actor);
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
	struct member *member = live_member(bpf_get_current_task());
	__u16 execs = bpf_get_current_task_btf()->self_exec_id | 1 << 15;
	struct request request = {};
	struct sandbox *sandbox;
	struct scratch *s;
	__u64 exec_id;

	if (!member || member->reported_exec == execs || !(sandbox = sandbox_of(member->sandbox)))
		return 0;
	member->reported_exec = execs;
	// A thread that joined alone has become the whole process.
	if (!(__sync_fetch_and_or(&member->flags, MEMBER_COUNTED) & MEMBER_COUNTED))
		__sync_fetch_and_add(&sandbox->processes, 1);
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

	if (signal->live.counter || !(leader = live_member((__u64)task->group_leader)))
		return 0;
	uncount(leader);
	// Two threads that end together can both see that none is left.
	if (__sync_fetch_and_or(&leader->flags, MEMBER_EXIT_REPORTED) & MEMBER_EXIT_REPORTED)
		return 0;
	record.value = signal->flags & SIGNAL_GROUP_EXIT ? signal->group_exit_code : task->exit_code;
	describe_process(&record);
	emit(&record.header, sizeof(record));
	return 0;
}
