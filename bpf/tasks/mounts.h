// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Whether a member's mount call would change the agent's mount namespace, where it could cover or take away the pins
// and the other protected paths.
#pragma once

#include "protect.h"

#define MAX_PEERS 65536

static __always_inline bool is_protected_namespace(struct mnt_namespace *namespace)
{
	struct protected_file key = {};

	name_namespace(&key, namespace);
	return bpf_map_lookup_elem(&protected, &key);
}

// A walk round the mounts that share their changes. It is complete when place is first again.
struct peers {
	__u64 first;
	__u64 place;
};

static long peer_step(__u32 step, struct peers *peers)
{
	struct mount *mount = (struct mount *)peers->place;

	if (is_protected_namespace(BPF_CORE_READ(mount, mnt_ns))) {
		peers->place = 0;
		return 1;
	}
	peers->place = (__u64)BPF_CORE_READ(mount, mnt_share.next) - field_offset(mount, mnt_share);
	return peers->place == peers->first;
}

// The call adds or removes a mount on parent; that is 0 if it changes nothing but the caller's own namespace.
__noinline int reaches_agent(__u64 parent)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();
	struct member *member = member_of((__u64)task);
	struct peers peers = { parent, parent };
	struct sandbox *sandbox;

	// A guest's init shares its namespace with the workload, and looks no path up again.
	if (!member || !(sandbox = sandbox_of(member->sandbox)) || sandbox->spared)
		return false;
	if (is_protected_namespace(BPF_CORE_READ(task, nsproxy, mnt_ns)))
		return true;
	if (!parent)
		return false;
	bpf_loop(MAX_PEERS, peer_step, &peers, 0);
	return peers.place != peers.first;
}

// The mount of a hook's struct path argument.
static __always_inline __u64 mount_arg(__u64 *ctx, int n)
{
	struct path *path = (struct path *)nullable_arg(ctx, n);

	return mount_of((__u64)BPF_CORE_READ(path, mnt));
}
