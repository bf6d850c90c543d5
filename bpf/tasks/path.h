// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// From a dentry to its path under the sandbox's root, and from the path to its decisions.
//
// bpf_d_path won't do: most hooks may not call it, chroot changes what it gives, and it prints a detached tree like a
// rooted one.
#pragma once

#include "scratch.h"

// The most that bpf_loop takes. A walk needs at most 2,048 steps and its mounts; the rest is for waiting out renames.
#define MAX_WALK_STEPS (1 << 23)

struct loop {
	struct scratch *s;
	void *table;
};

// A copy of the sandbox's namespace has new mounts over the same dentries, and counts as its root too.
static __always_inline bool is_root(const struct scratch *s, __u64 mount)
{
	__u64 namespace;

	if (mount == s->root.root_mount)
		return true;
	namespace = peek(mount, mount, mnt_ns);
	if (!namespace || namespace == MNT_NS_INTERNAL || namespace == s->root.root_namespace)
		return false;
	if (bpf_core_field_exists(((struct mnt_namespace *)0)->is_anon))
		return !peek(mnt_namespace, namespace, is_anon);
	return bpf_core_field_exists(((struct mnt_namespace *)0)->seq) && peek(mnt_namespace, namespace, seq);
}

static __always_inline long end_walk(struct scratch *s, __u32 failure)
{
	s->failure = failure;
	return 1;
}

#define WORD sizeof(__u64)

// Copies the word that starts so many bytes before a name's end.
static __always_inline void copy_word(struct scratch *s, __u64 end, __u32 back)
{
	*(__u64 *)(s->path + ((s->start - back) & PATH_MASK)) = peek_word(end - back);
}

// Puts a name before the path so far. Loads cost far less than the helper. They also bring a few bytes from before
// the name, which are its dentry's or its allocation's, and land before the path's start.
static __always_inline long copy_name(struct scratch *s, __u64 name, __u32 len)
{
	if (len >= s->start - 1)
		return -ENAMETOOLONG;
	if (!direct_loads || len > 2 * WORD || s->start < 2 * WORD)
		return bpf_probe_read_kernel(s->path + ((s->start - len) & PATH_MASK), len & PATH_MASK, (void *)name);
	copy_word(s, name + len, WORD);
	if (len > WORD)
		copy_word(s, name + len, 2 * WORD);
	return 0;
}

static long walk_step(__u32 step, struct loop *loop)
{
	struct scratch *s = loop->s;
	__u64 dentry = s->dentry, mount = s->mount, parent, name;
	__u32 sequence, len, start;
	long fault;

	if (dentry == s->root.root_dentry && is_root(s, mount))
		return end_walk(s, 0);
	if (dentry == peek(mount, mount, mnt.mnt_root)) {
		s->dentry = peek(mount, mount, mnt_mountpoint);
		s->mount = peek(mount, mount, mnt_parent);
		return s->mount == mount ? end_walk(s, REASON_OUTSIDE_ROOT) : 0;
	}

	// No lock keeps a rename away, so the name and the parent count only if the dentry's sequence stays the same.
	sequence = peek(dentry, dentry, d_seq.seqcount.sequence);
	barrier();
	parent = peek(dentry, dentry, d_parent);
	name = peek(dentry, dentry, d_name.name);
	len = peek(dentry, dentry, d_name.len);
	start = s->start - len;
	fault = copy_name(s, name, len);
	barrier();
	if ((sequence & 1) || sequence != (__u32)peek(dentry, dentry, d_seq.seqcount.sequence))
		return 0;
	if (parent == dentry)
		return end_walk(s, REASON_OUTSIDE_ROOT);
	if (fault)
		return end_walk(s, fault == -ENAMETOOLONG ? REASON_PATH_TOO_LONG : REASON_PATH_UNREADABLE);
	s->path[--start & PATH_MASK] = '/';
	s->start = start;
	s->dentry = parent;
	return 0;
}

// Resolves s->dentry, on the vfsmount s->mount, into s->path. If that fails, the path has the part that was read.
__noinline int walk(struct scratch *s)
{
	struct loop loop = { s };

	if (!s)
		return 0;
	s->mount = mount_of(s->mount);
	s->start = PATH_BYTES;
	s->failure = REASON_PATH_UNREADABLE;
	bpf_loop(MAX_WALK_STEPS, walk_step, &loop, 0);
	if (s->start == PATH_BYTES) {
		s->start = PATH_MASK;
		s->path[PATH_MASK] = '/';
	}
	return 0;
}

static __always_inline void resolve(struct scratch *s, __u64 vfsmount, __u64 dentry)
{
	s->mount = vfsmount;
	s->dentry = dentry;
	walk(s);
}

// A move or an outcome is a label byte and two fields of 28 bits.
#define low_field(cell) ((__u32)((cell) >> 8) & 0xfffffff)
#define high_field(cell) ((__u32)((cell) >> 36))

// A call from bpf_loop costs as much as a move, so each makes several.
#define MOVES_PER_STEP 4

static long match_step(__u32 step, struct loop *loop)
{
	struct scratch *s = loop->s;
	void *table = loop->table;
	__u64 state = s->state, next = s->next;

	s->next += MOVES_PER_STEP;
#pragma unroll
	for (int i = 0; i < MOVES_PER_STEP && next < PATH_BYTES; i++) {
		__u8 byte = s->path[next++];
		__u32 row = high_field(state);

		state = cell(table, low_field(state) + byte);
		if ((__u8)state != byte)
			state = cell(table, row & TABLE_ONE_MOVE ? row - TABLE_ONE_MOVE : row + byte);
	}
	s->state = state;
	return 0;
}

// Where a path ends up in the automaton.
struct outcome {
	__u32 record;
	__u32 class;
	__u32 failure;
};

// The class of a path that can't be resolved: no state has it.
#define NO_CLASS 0xffffffff

// Runs the automaton over the path that was just resolved.
static __always_inline struct outcome match(struct scratch *s, void *table)
{
	struct loop loop = { s, table };
	__u64 outcome;

	if (s->failure)
		return (struct outcome){ CELL_UNRESOLVED, NO_CLASS, s->failure };
	s->state = cell(table, CELL_START);
	s->next = s->start;
	bpf_loop((PATH_BYTES - s->start + MOVES_PER_STEP - 1) / MOVES_PER_STEP, match_step, &loop, 0);
	outcome = cell(table, low_field(s->state));
	return (struct outcome){ low_field(outcome), high_field(outcome), 0 };
}

static __always_inline verdict_t decision(void *table, struct outcome outcome, enum table_access access)
{
	return because(cell(table, outcome.record + access), outcome.failure);
}

// Adds the path that was just resolved to the record's text, and returns its length.
static __always_inline __u32 append_path(struct scratch *s)
{
	__u32 len = (PATH_BYTES - s->start) & PATH_MASK;

	if (s->failure)
		s->record.header.flags |= RECORD_TRUNCATED;
	bpf_probe_read_kernel(s->text + (s->text_len & PATH_MASK), len, s->path + (s->start & PATH_MASK));
	s->text_len += len;
	return len;
}

// Sends the record with its text.
__noinline int send(struct scratch *s)
{
	if (!s)
		return 0;
	describe_member(&s->record, &s->actor);
	emit(&s->record.header, sizeof(s->record) + (s->text_len & (sizeof(s->text) - 1)));
	return 0;
}
