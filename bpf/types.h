// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The types that the programs share with Go, which gets them from bpf2go.
#pragma once

#include <linux/types.h>

enum record_kind {
	RECORD_EXEC = 1,
	RECORD_EXIT,
	RECORD_FILE,
	RECORD_OPERATION,
	RECORD_SYSCALL,
	RECORD_CONNECTION,
	RECORD_LOOKUP,
	RECORD_DEVICE,
	RECORD_CLAIM,
};

// Numbered as the API's Action is. ACTION_NONE is a record without a verdict.
enum action {
	ACTION_NONE,
	ACTION_ALLOW,
	ACTION_DENY,
	ACTION_KILL,
};

// Numbered as the API's Reason is.
enum reason {
	REASON_RULE = 1,
	REASON_NO_RULE,
	REASON_SELF_PROTECTION,
	REASON_PATH_TOO_LONG,
	REASON_OUTSIDE_ROOT,
	REASON_PATH_UNREADABLE,
	REASON_MEMORY_BACKED,
	REASON_GAINS_ACCESS,
	REASON_CHANGES_RULES,
	REASON_SHADOWS_RULE,
	REASON_FIXED_MOUNTS,
	REASON_KILL_FAILED,
	REASON_TOO_MANY_TASKS,
	REASON_PROCESS_LIMIT,
	REASON_VMM_CONFINED,
	REASON_DEVICE_NOT_GRANTED,
	REASON_DEVICE_IN_USE,

	REASON_WRONG_PORT = 32,
	REASON_PRIVATE_ADDRESS,
	REASON_SPOOFED,
	REASON_BAD_PACKET,
	REASON_TOO_MANY_FLOWS,
	REASON_NOT_RESOLVER,
	REASON_NEVER_LOOKED_UP,
	REASON_NAME_MISMATCH,
	REASON_UNREADABLE_NAME,
	REASON_BAD_QUERY,
	REASON_TOO_MANY_NAMES,
	REASON_ISOLATED,
	REASON_BYTE_LIMIT,
	REASON_DEADLINE,
};

enum record_flag {
	RECORD_AUDITED = 1 << 0,
	RECORD_TRUNCATED = 1 << 1,
	RECORD_DIRECTORY = 1 << 2,
	RECORD_COMPAT = 1 << 3,
};

// Every record in the ring starts with this.
struct record_header {
	__u64 time;   // CLOCK_BOOTTIME
	__u64 number; // counts the sandbox's records from 1, lost ones too
	__u32 sandbox;
	__u32 rule;
	__u8 kind;   // enum record_kind
	__u8 action; // enum action
	__u8 reason; // enum reason
	__u8 flags;  // enum record_flag
	// Names the policy that the rule belongs to; 0 if no policy had a say.
	__u32 policy_tag;
};

// A sandbox's records: all that were made, and those that found no room.
struct counts {
	__u64 generated;
	__u64 dropped;
	// Bytes that it has queued in the ring's reserve, before and after a mark in the ring, and its last place.
	__u64 earlier;
	__u64 recent;
	__u64 mark;
	__u64 last;
};

// Numbered as the API's FileOperation is.
enum file_operation {
	FILE_READ = 1,
	FILE_WRITE,
	FILE_CREATE,
	FILE_SYMLINK,
	FILE_REMOVE,
	FILE_RENAME,
	FILE_LINK,
	FILE_TRUNCATE,
	FILE_CHMOD,
	FILE_CHOWN,
	FILE_SET_TIMES,
	FILE_SET_ATTRIBUTES,
	FILE_CONNECT,
};

// What a RECORD_OPERATION names. Those below OP_POLICY_END are a policy's, in the order of the table's cells.
enum operation {
	OP_PTRACE,
	OP_MOUNT,
	OP_BPF,
	OP_MODULE,
	OP_KEXEC,
	OP_PERF,
	OP_USERNS,
	OP_CHROOT,
	OP_SETTIME,
	OP_RAWSOCKET,
	OP_IO_URING,
	OP_POLICY_END,

	OP_SIGNAL = 32,
	OP_SCHEDULE,
	OP_KERNEL_ACCESS,
	OP_VSOCK,
	OP_TERMINAL_INPUT,
	OP_FORK,
	OP_FILE,    // a file operation that was refused before it could be named
	OP_NETWORK, // a confined VMM's use of a socket
};

// A record of the task programs. The three texts follow it, in order and unterminated.
struct task_record {
	struct record_header header;
	__u64 exec_id;
	__u64 start_time;
	__u64 value; // the new exec ID, a wait status, an operation or a system call's number
	__u32 pid;
	__u32 parent_pid;
	__u32 uid;
	__u32 gid;
	__u8 name[16];
	__u16 path_len;
	__u16 other_len; // a new name, or the working directory
	__u32 args_len;	 // NUL-separated arguments, or a system call's six
};

// The layout of a compiled policy. The table package describes it, and a test compares the two.
enum table_cell {
	CELL_FLAGS = 1,
	CELL_START = 2,
	CELL_MEMORY_EXEC = 3,
	CELL_FIXED_MOUNTS = 4,
	CELL_UNRESOLVED = 5,
	CELL_OPERATIONS = 8,
	CELL_TAG = 39,
	CELL_TRACED = 40,
	CELL_TRACED_COMPAT = 56,
	CELL_HEADER_END = 72,
	TABLE_ONE_MOVE = 1 << 27,
};

enum table_flag {
	JUDGES_FILES = 1 << 0,
	JUDGES_EXEC = 1 << 1,
	TRACE_CHANGES = 1 << 2,
	TRACE_READS = 1 << 3,
};

enum table_mark {
	MARK_AUDITED = 1 << 0,
	MARK_UNTRACED = 1 << 1,
	MARK_GUARDED = 1 << 2,
	MARK_GUARD_AUDITED = 1 << 3,
	MARK_NAMED = 1 << 4,
};

enum table_access {
	ACCESS_READ,
	ACCESS_WRITE,
	ACCESS_EXEC,
};
