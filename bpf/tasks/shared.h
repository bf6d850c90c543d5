// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The types that the task programs share with Go. Those in pinned maps must keep their layouts.
#pragma once

#include <linux/types.h>

enum sandbox_state {
	// The tasks in its scope are looked at, and none joins.
	SANDBOX_CHECKING,
	// They all join.
	SANDBOX_SEEDING,
	// The same, for a sandbox that was active when hooks went missing.
	SANDBOX_RESEEDING,
	// Tasks join by birth and by exec.
	SANDBOX_ACTIVE,
	SANDBOX_LEAVING,
};

// Why a task in a sandbox's scope can't join.
enum obstacle {
	OBSTACLE_NONE,
	OBSTACLE_OTHER_SANDBOX,
	OBSTACLE_SELF,
	OBSTACLE_INIT,
	OBSTACLE_NO_ROOM,
};

// A key of the scopes map is one of these in its top two bits, and a cgroup's ID or a PID.
enum scope_kind {
	SCOPE_CGROUP,
	SCOPE_PROCESS,
	// The process that gives a sandbox its root.
	SCOPE_ROOT,
};

// User space adds a sandbox with its scope and max_tasks. Only the programs change it.
struct sandbox {
	__u64 root_mount;
	__u64 root_dentry;
	__u64 root_namespace;
	__u64 execs;
	__s64 tasks;
	__s64 processes;
	// How many tasks have joined without being born a member.
	__u64 seeded;
	__u64 scope;
	__u32 max_tasks;
	__u32 pid_level;
	__u32 state;	// enum sandbox_state
	__u32 obstacle; // enum obstacle
	__u32 obstacle_pid;
	// A process that never joins, by its PID in the first namespace; or 0.
	__u32 spared;
	// Set if a SCOPE_ROOT process gives the root.
	__u16 root_given;
	// Set if the members are a VMM.
	__u16 vmm;
	// The recount program's running sum.
	__u32 tally;
};

// The argument of the set_state, recount and dismiss programs.
struct sandbox_request {
	__u32 sandbox;
	__u32 state;
	__u32 spare_caller;
};

struct process_limit {
	__u64 raised_until; // CLOCK_BOOTTIME
	__u32 max;
	__u32 raised;
	__u64 audited;
};

// What list_members writes.
struct listed_member {
	__u32 sandbox;
	__u32 pid;
	__u32 ended;
};

// How far one generation of the programs has come.
struct progress {
	// All its hooks are attached.
	__u32 armed;
	// So are those of a later generation.
	__u32 superseded;
	// How many hooks it has. Only user space reads this and the next.
	__u32 hooks;
	// Hooks were missing before it, and the members have yet to be put right.
	__u32 lapsed;
};

enum protection_kind {
	// The file, and all below it, can't be changed.
	PROTECT_TREE = 1 << 0,
	// The directory leads to something protected, and can't be moved.
	PROTECT_NAME = 1 << 1,
};

// A file, and the sandbox that it is protected from; 0 means all. A character device has only its number, in inode.
struct protected_file {
	__u64 inode;
	__u32 device;
	// Tells a file from an earlier one that had its inode number.
	__u32 generation;
	__u64 sandbox;
};

// The argument of the identify program, which fills in file. A negative fd stands for the caller's mount namespace.
struct identify_request {
	__s64 fd;
	struct protected_file file;
};

// What an entry of the devices map says. Each comment gives the key's scope and id, and then the value.
enum device_fact {
	// 0 and a character device's number: its IOMMU group.
	DEVICE_NODE,
	// 0 and a group: the sandbox that owns it. Only the programs change it.
	DEVICE_OWNER,
	// A sandbox and a group that it is granted: the most groups that it may own.
	DEVICE_GRANT,
	// A sandbox and 0: how many groups it owns. User space adds it, and only the programs change it.
	DEVICE_HELD,
	// The file system and inode of a delegate's program: the inode's generation.
	DEVICE_DELEGATE,
};

// No IOMMU group has this number. It is the value of a RECORD_DEVICE whose group can't be told.
enum device_group {
	UNKNOWN_GROUP = 0xffffffff,
};

struct device_key {
	__u32 fact; // enum device_fact
	__u32 scope;
	__u64 id;
};

// The argument of the own_device program. Unless it releases the group, it fills in the owner.
struct ownership_request {
	__u32 sandbox;
	__u32 group;
	__u32 release;
	__u32 owner;
};
