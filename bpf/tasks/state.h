// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Who belongs to which sandbox, and each sandbox's compiled policy.
#pragma once

#include "events.h"
#include "kernel.h"
#include "shared.h"

// An LSM program's arguments come as an array of numbers. The verifier knows their real types.
#define arg(type, n) ((type)ctx[n])

// Reads an argument that may be NULL. The 6.12 verifier takes a hook's pointers to be non-NULL, and silently removes
// any test of one. A copy is just a number to it.
static __always_inline __u64 nullable_arg(__u64 *ctx, int n)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), ctx + n);
	return value;
}

enum member_flag {
	// The running program came with no ELF interpreter, and has mapped no other code yet.
	MEMBER_BARE = 1 << 0,
	MEMBER_EXIT_REPORTED = 1 << 1,
	// The task's last request to create a file was reported as it was made.
	MEMBER_CREATE_REPORTED = 1 << 2,
	// The task's process is among its sandbox's processes. The leader's flag is the one that counts.
	MEMBER_COUNTED = 1 << 3,
	// The task was born a member, and a process of its own.
	MEMBER_FORKED = 1 << 4,
	// The ioctl that the task has just begun is one that a VMM may use on a tap.
	MEMBER_SETS_UP_TAP = 1 << 5,
};

// The generation of a member that no program judges any more.
#define RETIRED 0xffffffff

// The maps in this file outlast upgrades, so their layouts are fixed.
struct member {
	union {
		struct {
			__u32 sandbox;
			// The newest programs that have judged the task.
			__u32 generation;
		};
		__u64 standing;
	};
	__u32 flags;
	// The kernel's count of the task's execs, at the last one reported.
	__u16 reported_exec;
	// A superseded tracer has reported the task's present system call.
	__u16 traced;
	__u64 exec_id;
	// The mount that the task last asked to write to, for hooks that get only a dentry.
	__u64 write_mount;
	// The dentry of an O_TRUNC open that has been reported, so that its truncation isn't reported again.
	__u64 truncating;
	// The task's start time, which tells it from a later task at its address; 0 until its fork is complete.
	__u64 born;
};

// By task_struct address. Task storage would be cheaper, but on 6.1 a lookup in it fails while a preempted task is in
// the middle of another, and a failed lookup means "not a sandbox".
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__type(key, __u64);
	__type(value, struct member);
} members SEC(".maps");

// How many entries members has.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __s64);
} population SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct sandbox);
} sandboxes SEC(".maps");

// From a cgroup to its sandbox; and from a process, while that is being taken in. See enum scope_kind.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2 * MAX_SANDBOXES);
	__type(key, __u64);
	__type(value, __u32);
} scopes SEC(".maps");

struct table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP | BPF_F_MMAPABLE);
	__uint(max_entries, CELL_HEADER_END);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u64));
};

#define TABLE_SLOTS (2 * MAX_SANDBOXES)

// A decision reads its sandbox's entry once, so it sees the old table or the new one, never a mix. User space picks
// numbers that don't collide here. A hash would hand a replaced entry to another sandbox while it may still be read.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, TABLE_SLOTS);
	__type(key, __u32);
	__array(values, struct table);
} tables SEC(".maps");

// Each load of the programs is a generation, with a greater number than any before and a phase of its own.
const volatile __u32 generation;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct progress);
} phase SEC(".maps");

static __always_inline struct progress *own_phase(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&phase, &zero);
}

static __always_inline struct member *member_of(__u64 task)
{
	return bpf_map_lookup_elem(&members, &task);
}

// While hooks are missing, an entry can outlast its task. It must not bind the next at that address, which may be the
// very agent that would put this right. A thread's exec changes its start time, but only to an earlier one.
static __always_inline bool is_stale(const struct member *member, __u64 start_time)
{
	return member->born && start_time > member->born;
}

// For work that two generations may both do.
static __always_inline struct member *live_member(__u64 task)
{
	struct member *member = member_of(task);

	if (!member || member->generation == RETIRED || is_stale(member, peek(task_struct, task, start_time)))
		return NULL;
	return member;
}

// The current task, if it is a member and these programs are the ones to judge it.
//
// An upgrade has two generations on each hook for a while, and the kernel runs the newer LSM program first. Once
// armed, that takes over each task that it meets, and the older passes over those. So exactly one judges each call,
// which a switch for all tasks couldn't ensure: it might flip between the two.
static __always_inline struct member *current_member(void)
{
	struct member *member = member_of(bpf_get_current_task());
	struct progress *phase;
	__u32 last;

	if (!member || is_stale(member, bpf_get_current_task_btf()->start_time))
		return NULL;
	if ((last = member->generation) == generation)
		return member;
	if (last > generation || !(phase = own_phase()) || !phase->armed)
		return NULL;
	__sync_val_compare_and_swap(&member->generation, last, generation);
	return member;
}

static __always_inline bool in_sandbox(__u64 task, __u32 sandbox)
{
	struct member *member = member_of(task);

	return member && member->sandbox == sandbox;
}

// The same for the task that a struct pid names, if there is one.
static __always_inline bool pid_in_sandbox(__u64 pid, __u32 sandbox)
{
	__u64 link = peek(pid, pid, tasks[0].first);

	return link && in_sandbox(link - field_offset(task_struct, pid_links), sandbox);
}

static __always_inline struct sandbox *sandbox_of(__u32 number)
{
	return bpf_map_lookup_elem(&sandboxes, &number);
}

static __always_inline void *table_of(__u32 number)
{
	__u32 slot = number % TABLE_SLOTS;

	return bpf_map_lookup_elem(&tables, &slot);
}
