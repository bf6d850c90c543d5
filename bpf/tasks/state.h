// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Who belongs to which sandbox, and each sandbox's compiled policy.
#pragma once

#include "events.h"
#include "kernel.h"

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
};

struct member {
	__u32 sandbox;
	__u32 flags;
	__u64 exec_id;
	// The mount that the task last asked to write to, for hooks that get only a dentry.
	__u64 write_mount;
	// The dentry of an O_TRUNC open that has been reported, so that its truncation isn't reported again.
	__u64 truncating;
};

// By task_struct address. Task storage would be cheaper, but on 6.1 a lookup in it fails while a preempted task is in
// the middle of another, and a failed lookup means "not a sandbox".
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__type(key, __u64);
	__type(value, struct member);
} members SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct sandbox);
} sandboxes SEC(".maps");

// From a cgroup's ID to the sandbox that its tasks join when they exec.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u64);
	__type(value, __u32);
} cgroups SEC(".maps");

struct table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP | BPF_F_MMAPABLE);
	__uint(max_entries, CELL_HEADER_END);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u64));
};

// A decision reads its sandbox's entry once, so it sees the old table or the new one, never a mix.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct table);
} tables SEC(".maps");

static __always_inline struct member *member_of(__u64 task)
{
	return bpf_map_lookup_elem(&members, &task);
}

static __always_inline struct member *current_member(void)
{
	return member_of(bpf_get_current_task());
}

static __always_inline bool in_sandbox(__u64 task, __u32 sandbox)
{
	struct member *member = member_of(task);

	return member && member->sandbox == sandbox;
}

static __always_inline struct sandbox *sandbox_of(__u32 number)
{
	return bpf_map_lookup_elem(&sandboxes, &number);
}

static __always_inline void *table_of(__u32 number)
{
	return bpf_map_lookup_elem(&tables, &number);
}
