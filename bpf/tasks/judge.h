// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The decisions about files and programs. Hooks only describe a request, and one of these judges it.
#pragma once

#include "arch.h"
#include "protect.h"

static __always_inline bool is_reported(const struct scratch *s, verdict_t v, __u64 table_flags)
{
	if (s->request.flags & REQUEST_SILENT)
		return blocks(v);
	if (action_of(v) != ALLOWED)
		return true;
	if (marked(v, MARK_UNTRACED) || (s->request.flags & REQUEST_QUIET))
		return false;
	return table_flags & (s->request.operation == FILE_READ ? TRACE_READS : TRACE_CHANGES);
}

// Carries out a verdict on a file and reports it. The record's text is complete.
__noinline int conclude_file(struct scratch *s, verdict_t verdict)
{
	if (!s)
		return FAIL;
	s->record.header.kind = RECORD_FILE;
	s->record.value = s->request.operation;
	if (s->request.flags & REQUEST_DIRECTORY)
		s->record.header.flags |= RECORD_DIRECTORY;
	pronounce(&s->record.header, verdict);
	send(s);
	return blocks(verdict) ? FAIL : PASS;
}

// Adds the working directory to the record's text.
static __always_inline void append_directory(struct scratch *s)
{
	__u64 fs = peek(task_struct, bpf_get_current_task(), fs);

	resolve(s, peek(fs_struct, fs, pwd.mnt), peek(fs_struct, fs, pwd.dentry));
	s->record.other_len = append_path(s);
}

// Copies the argument that s->state points to. s->next is a pointer's size.
static long argument_step(__u32 index, struct loop *loop)
{
	struct scratch *s = loop->s;
	__u64 argument = 0, used = s->text_len;
	long len;

	if (bpf_probe_read_user(&argument, s->next == 4 ? 4 : 8, (void *)s->state))
		return 1;
	if (!argument)
		return end_walk(s, 0);
	if (used > sizeof(s->text) - PATH_BYTES - 1)
		return 1;
	len = bpf_probe_read_user_str(s->text + used, PATH_BYTES, (void *)argument);
	if (len < 0)
		return 1;
	// The helper counts the NUL, except that of an empty string.
	if (!len)
		len = 1;
	s->text_len += len;
	s->record.args_len += len;
	s->state += s->next;
	return len == PATH_BYTES;
}

// A refused program's arguments exist only in its caller's memory.
static __always_inline void append_caller_arguments(struct scratch *s)
{
	struct loop loop = { s };
	struct syscall call;

	read_syscall(&call);
	s->state = call.number == (call.compat ? NR_COMPAT_EXECVE : NR_EXECVE) ? call.args[1] : call.args[2];
	s->next = call.compat ? 4 : 8;
	s->failure = s->state != 0;
	bpf_loop(sizeof(s->text), argument_step, &loop, 0);
	if (s->failure)
		s->record.header.flags |= RECORD_TRUNCATED;
}

// Carries out and reports a denial of the program whose path was just resolved.
__noinline int conclude_exec(struct scratch *s, verdict_t verdict)
{
	if (!s)
		return FAIL;
	s->record.header.kind = RECORD_EXEC;
	s->record.value = 0;
	s->record.path_len = append_path(s);
	append_directory(s);
	if (s->request.flags & REQUEST_HAS_ARGV)
		append_caller_arguments(s);
	pronounce(&s->record.header, verdict);
	send(s);
	return blocks(verdict) ? FAIL : PASS;
}

// A program must be readable as well.
static __always_inline verdict_t exec_decision(void *table, struct outcome outcome)
{
	verdict_t exec = decision(table, outcome, ACCESS_EXEC), read = decision(table, outcome, ACCESS_READ);

	return blocks(read) ? stronger(exec, read) : exec;
}

// Resolves the requested program. A memfd's name is the workload's choice, so it is not left to pass for a path.
static __always_inline void resolve_program(struct scratch *s)
{
	const char name[] = { 'm', 'e', 'm', 'f', 'd' };

	if (!is_pathless(s->request.mount))
		return resolve(s, s->request.mount, s->request.dentry);
	s->failure = 0;
	s->start = PATH_BYTES - sizeof(name);
	__builtin_memcpy(s->path + PATH_BYTES - sizeof(name), name, sizeof(name));
}

// Judges running a file, or mapping it as code.
__noinline int judge_exec(struct scratch *s)
{
	verdict_t verdict;
	void *table;

	if (!s || !(table = table_of(s->actor.sandbox)))
		return FAIL;
	if (!(cell(table, CELL_FLAGS) & (JUDGES_EXEC | JUDGES_FILES)) && !s->actor.vmm)
		return PASS;
	resolve_program(s);
	if (is_pathless(s->request.mount))
		verdict = because(cell(table, CELL_MEMORY_EXEC), REASON_MEMORY_BACKED);
	else
		verdict = exec_decision(table, match(s, table));
	// A VMM runs nothing, and its allowlist is of the libraries that it may map.
	if (s->actor.vmm && !(s->request.flags & REQUEST_LIBRARY))
		verdict = stronger(verdict, DENIED);
	if (action_of(verdict) == ALLOWED ||
	    ((s->request.flags & REQUEST_LIBRARY) && !rule_of(verdict) && !s->actor.vmm))
		return PASS;
	tag(s, table);
	return conclude_exec(s, verdict);
}

// Judges reading a file or listing a directory.
__noinline int judge_read(struct scratch *s)
{
	struct outcome outcome;
	verdict_t verdict;
	__u64 flags;
	void *table;

	if (!s || !(table = table_of(s->actor.sandbox)))
		return FAIL;
	flags = cell(table, CELL_FLAGS);
	if (!(flags & (JUDGES_FILES | TRACE_READS)) && !s->request.floor)
		return PASS;
	resolve(s, s->request.mount, s->request.dentry);
	outcome = match(s, table);
	verdict = stronger(decision(table, outcome, ACCESS_READ), s->request.floor);
	// No rule can tell a VMM's own directory in /proc from another's. An untraced file is one that honest VMMs try.
	if (s->actor.vmm && is_foreign_proc_file(s, s->request.dentry)) {
		if (marked(verdict, MARK_UNTRACED))
			return FAIL;
		verdict = stronger(verdict, DENIED);
	}
	if (!is_reported(s, verdict, flags))
		return PASS;
	tag(s, table);
	// The exec hook won't be reached, so its rules must have their say now.
	if (blocks(verdict) && (s->request.flags & REQUEST_FOR_EXEC))
		return conclude_exec(s, stronger(exec_decision(table, outcome), verdict));
	s->record.path_len = append_path(s);
	return conclude_file(s, verdict);
}

// The verdict on putting a symbolic link where write is the decision.
static __always_inline verdict_t guard(verdict_t write)
{
	if (!marked(write, MARK_GUARDED))
		return ALLOWED;
	return denied_for(REASON_SHADOWS_RULE) | (marked(write, MARK_GUARD_AUDITED) ? MARK_AUDITED << 8 : 0);
}

// Judges a change to one name.
__noinline int judge_change(struct scratch *s)
{
	verdict_t verdict, floor;
	void *table;

	if (!s || !(table = table_of(s->actor.sandbox)))
		return FAIL;
	floor = s->request.floor;
	if (s->request.flags & REQUEST_MAKES_DEVICE)
		floor = because(cell(table, CELL_FIXED_MOUNTS), REASON_FIXED_MOUNTS);
	if (s->request.operation != FILE_CONNECT)
		floor = stronger(floor, self_protection(s, s->request.dentry));
	resolve(s, s->request.mount, s->request.dentry);
	verdict = decision(table, match(s, table), ACCESS_WRITE);
	if (s->request.operation == FILE_SYMLINK)
		floor = stronger(floor, guard(verdict));
	// All that a VMM may write is its own, the sockets that it is meant to reach too.
	if ((s->request.flags & REQUEST_NEEDS_NAMING) && !marked(verdict, MARK_NAMED) && !s->actor.vmm)
		floor = denied_for(REASON_SELF_PROTECTION);
	verdict = stronger(verdict, floor);
	if (!is_reported(s, verdict, cell(table, CELL_FLAGS)))
		return PASS;
	tag(s, table);
	s->record.path_len = append_path(s);
	return conclude_file(s, verdict);
}

// The decisions on one of a move's two names.
struct side {
	verdict_t of[ACCESS_EXEC + 1];
	__u32 class;
};

static __always_inline __u32 read_side(struct scratch *s, void *table, __u64 dentry, struct side *side)
{
	struct outcome outcome;

	resolve(s, s->request.mount, dentry);
	outcome = match(s, table);
	side->of[ACCESS_READ] = decision(table, outcome, ACCESS_READ);
	side->of[ACCESS_WRITE] = decision(table, outcome, ACCESS_WRITE);
	side->of[ACCESS_EXEC] = decision(table, outcome, ACCESS_EXEC);
	side->class = outcome.class;
	return append_path(s);
}

// The verdict on a file's gaining, with its new name, the right that the old one is denied.
static __always_inline verdict_t gain(verdict_t from, verdict_t to)
{
	if (action_of(from) == ALLOWED || blocks(to) || (action_of(to) != ALLOWED && !blocks(from)))
		return ALLOWED;
	return (from & ~0xff00ffULL) | denied_for(REASON_GAINS_ACCESS);
}

// What is wrong with a file of the given type going from one name to the other, beyond the right to write both.
__noinline verdict_t crossing(const struct side *from, const struct side *to, __u32 type, bool rules_apply)
{
	if (!from || !to)
		return DENIED;
	if (type == S_IFDIR)
		return rules_apply && (from->class != to->class || to->class == NO_CLASS)
			       ? denied_for(REASON_CHANGES_RULES)
			       : ALLOWED;
	// Whoever may write a name may read it, so the one right to gain is to run it.
	return type == S_IFLNK ? guard(to->of[ACCESS_WRITE]) : gain(from->of[ACCESS_EXEC], to->of[ACCESS_EXEC]);
}

// Judges a rename or a hard link.
__noinline int judge_move(struct scratch *s)
{
	struct side from, to;
	verdict_t verdict, floor;
	bool rules_apply;
	void *table;
	int result;

	if (!s || !(table = table_of(s->actor.sandbox)))
		return FAIL;
	floor = self_protection(s, s->request.dentry);
	floor |= self_protection(s, s->request.new_dentry);
	s->record.path_len = read_side(s, table, s->request.dentry, &from);
	s->record.other_len = read_side(s, table, s->request.new_dentry, &to);
	rules_apply = blocks(cell(table, CELL_FIXED_MOUNTS));

	verdict = stronger(stronger(to.of[ACCESS_WRITE], from.of[ACCESS_WRITE]), floor);
	verdict = stronger(verdict, crossing(&from, &to, type_of(s->request.dentry), rules_apply));
	if (s->request.flags & REQUEST_EXCHANGE)
		verdict = stronger(verdict, crossing(&to, &from, type_of(s->request.new_dentry), rules_apply));
	// A move is left out of the trace only if both names are.
	if (!marked(from.of[ACCESS_WRITE], MARK_UNTRACED))
		verdict &= ~((verdict_t)MARK_UNTRACED << 8);
	if (!is_reported(s, verdict, cell(table, CELL_FLAGS)))
		return PASS;
	tag(s, table);
	result = conclude_file(s, verdict);
	// EXDEV makes mv copy the directory, and each file is then judged by its new name.
	return (__u8)(verdict >> 16) == REASON_CHANGES_RULES ? FAIL_CROSS_DEVICE : result;
}
