// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Working memory for one decision about a path.
#pragma once

#include "report.h"

#define PATH_BYTES 4096
#define PATH_MASK (PATH_BYTES - 1)
#define INLINE_ARGS_BYTES 8192

// What a hook asks to have judged. Kernel addresses are plain numbers here.
struct request {
	__u64 mount; // a vfsmount
	__u64 dentry;
	__u64 new_dentry;
	// A verdict that holds whatever the path's rules say, unless they say more.
	verdict_t floor;
	__u32 operation; // enum file_operation
	__u32 flags;	 // enum request_flag
};

enum request_flag {
	REQUEST_DIRECTORY = 1 << 0,
	// Report only a denial.
	REQUEST_QUIET = 1 << 1,
	// The kernel opens the file to run it.
	REQUEST_FOR_EXEC = 1 << 2,
	// Only an exec rule can deny: the allowlist's default doesn't apply.
	REQUEST_LIBRARY = 1 << 3,
	REQUEST_EXCHANGE = 1 << 4,
	// Only a rule that names the path without wildcards can allow.
	REQUEST_NEEDS_NAMING = 1 << 5,
	// The caller's system call is an exec, whose arguments can be reported.
	REQUEST_HAS_ARGV = 1 << 6,
	// Report only an enforced denial: another hook reports the operation if it goes ahead.
	REQUEST_SILENT = 1 << 7,
	REQUEST_MAKES_DEVICE = 1 << 8,
};

// Loops keep their variables here. On the stack the 6.12 verifier would follow every value that they take, and not
// finish.
struct scratch {
	__u32 busy;
	struct actor actor;
	struct request request;
	struct {
		__u64 root_mount;
		__u64 root_dentry;
		__u64 root_namespace;
	} root;
	// The walk's place, and why it failed (enum reason) or 0.
	__u64 mount;
	__u64 dentry;
	__u32 failure;
	// The path fills the end of the buffer, from start.
	__u32 start;
	// The automaton's state, and the next byte to feed it.
	__u64 state;
	__u32 next;
	__u32 text_len;
	// The verifier can't relate an offset to a length, so it wants room for the largest of both. What follows
	// each of these two buffers gives that room.
	__u8 path[PATH_BYTES];
	struct task_record record;
	__u8 text[2 * PATH_BYTES + INLINE_ARGS_BYTES];
};

// LSM programs can be preempted, so a buffer for each CPU could be overwritten half-way through a decision. A task
// claims a slot instead, starting at its CPU's. The loader sizes the pool.
#define SLOTS_PER_CPU 4

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SLOTS_PER_CPU);
	__type(key, __u32);
	__type(value, struct scratch);
} slots SEC(".maps");

// For a task that finds all of its CPU's slots held by preempted ones. It lasts until the task ends.
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct scratch);
} spare_slots SEC(".maps");

const volatile __u32 slot_count = SLOTS_PER_CPU;

static __always_inline struct scratch *claim(__u32 index)
{
	struct scratch *s = bpf_map_lookup_elem(&slots, &index);

	return s && !s->busy && !__sync_val_compare_and_swap(&s->busy, 0, 1) ? s : NULL;
}

static long claim_next(__u32 index, __u32 *claimed)
{
	if (!claim(index))
		return 0;
	*claimed = index;
	return 1;
}

// Claims any free slot, and returns its index or -1.
__noinline int claim_any(void)
{
	__u32 claimed = -1;

	bpf_loop(slot_count, claim_next, &claimed, 0);
	return claimed;
}

static __always_inline struct scratch *acquire(void)
{
	struct scratch *s = claim(bpf_get_smp_processor_id() * SLOTS_PER_CPU);
	__u32 index;

	if (s)
		return s;
	index = claim_any();
	s = bpf_map_lookup_elem(&slots, &index);
	if (s)
		return s;
	return bpf_task_storage_get(&spare_slots, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

// Readies scratch memory for a member's request. Without any, the caller must deny.
static __always_inline struct scratch *begin(const struct member *member, const struct request *request)
{
	struct sandbox *sandbox = sandbox_of(member->sandbox);
	struct scratch *s;

	if (!sandbox || !(s = acquire()))
		return NULL;
	s->actor = actor_of(member, sandbox);
	s->request = *request;
	s->root.root_mount = sandbox->root_mount;
	s->root.root_dentry = sandbox->root_dentry;
	s->root.root_namespace = sandbox->root_namespace;
	s->text_len = 0;
	s->record.header.flags = 0;
	s->record.header.policy_tag = 0;
	s->record.other_len = 0;
	s->record.args_len = 0;
	return s;
}

// Marks the record with the table that decided.
static __always_inline void tag(struct scratch *s, void *table)
{
	s->record.header.policy_tag = cell(table, CELL_TAG);
}

static __always_inline void release(struct scratch *s)
{
	__sync_lock_test_and_set(&s->busy, 0);
}

// What the functions that judge a request return.
enum result {
	PASS,
	FAIL,
	FAIL_CROSS_DEVICE,
};

// Has judge decide a request, and gives the hook's result.
#define decide(judge, member, request)                                                 \
	({                                                                             \
		struct scratch *s_ = begin(member, request);                           \
		int result_ = FAIL;                                                    \
		if (s_) {                                                              \
			result_ = judge(s_);                                           \
			release(s_);                                                   \
		} else {                                                               \
			conclude(OP_FILE, denied_for(REASON_PATH_UNREADABLE));         \
		}                                                                      \
		barrier_var(result_);                                                  \
		result_ == PASS ? 0 : result_ == FAIL_CROSS_DEVICE ? -EXDEV : -EACCES; \
	})
