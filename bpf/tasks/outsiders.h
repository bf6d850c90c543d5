// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Hooks that keep a member from acting on, or through, anything outside its sandbox.
#pragma once

#include "files.h"

#define F_SETSIG 10

static __always_inline int towards(__u64 task, enum operation op)
{
	struct member *member = current_member();

	return member && !in_sandbox(task, member->sandbox) ? refuse(op) : 0;
}

// Signal 0 only asks whether a process exists. With credentials given, the sender is not the current task.
SEC("lsm/task_kill")
int task_kill(__u64 *ctx)
{
	return (int)ctx[2] && !nullable_arg(ctx, 3) ? towards(ctx[0], OP_SIGNAL) : 0;
}

// Starving the sensor would blind it.
#define SCHEDULE_HOOK(hook)                          \
	SEC("lsm/" #hook)                            \
	int hook(__u64 *ctx)                         \
	{                                            \
		return towards(ctx[0], OP_SCHEDULE); \
	}

SCHEDULE_HOOK(task_setnice)
SCHEDULE_HOOK(task_setscheduler)
SCHEDULE_HOOK(task_setioprio)
SCHEDULE_HOOK(task_setrlimit)

// A counter can read the task that it watches, and send it SIGTRAP. One that a child inherits has been judged already.
SEC("lsm/perf_event_alloc")
int perf_event_alloc(__u64 *ctx)
{
	__u64 target = peek(perf_event, ctx[0], hw.target);

	return target && !peek(perf_event, ctx[0], parent) ? towards(target, OP_PERF) : 0;
}

// A file's owner gets its signal later, from an interrupt, when nothing says who arranged it. So a member may choose
// only signals that an init can ignore: SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD, SIGURG to SIGPWR, and real-time ones.
#define HARMLESS_SIGNALS (1 << 0 | 1 << 10 | 1 << 12 | 1 << 14 | 1 << 17 | 0xff << 23)
#define SIGRTMIN 34

SEC("lsm/file_fcntl")
int file_fcntl(__u64 *ctx)
{
	__u32 signal = ctx[2];

	if ((__u32)ctx[1] != F_SETSIG || signal >= SIGRTMIN || ((__u64)HARMLESS_SIGNALS >> signal & 1))
		return 0;
	return current_member() ? refuse(OP_SIGNAL) : 0;
}

// The kernel asks this before it lets user space at its own memory: /dev/mem, I/O ports, MSRs, /proc/kcore, kprobes.
SEC("lsm/locked_down")
int locked_down(__u64 *ctx)
{
	return current_member() ? refuse(OP_KERNEL_ACCESS) : 0;
}

// The sandbox that bound a Unix socket.
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u32);
} binders SEC(".maps");

SEC("lsm/socket_bind")
int socket_bind(__u64 *ctx)
{
	struct member *member = current_member();
	struct sock *socket = arg(struct socket *, 0)->sk;
	__u64 address;
	__u16 family = 0;
	__u32 *binder;
	int refused;

	if (!member)
		return 0;
	address = nullable_arg(ctx, 1);
	if ((refused = use_address(arg(struct socket *, 0), address, ctx[2])))
		return refused;
	if (!socket || bpf_probe_read_kernel(&family, sizeof(family), (void *)address) || family != AF_UNIX)
		return 0;
	binder = bpf_sk_storage_get(&binders, socket, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!binder)
		return -ENOMEM;
	*binder = member->sandbox;
	return 0;
}

// Reaching a socket by its path needs the right to write there. Abstract names belong to the network namespace.
static __always_inline int reach_socket(struct sock *peer, bool is_stream)
{
	struct member *member = current_member();
	__u32 flags = REQUEST_QUIET, *binder;
	__u64 dentry;

	if (!member || !peer || !(dentry = peek(unix_sock, peer, path.dentry)))
		return 0;
	// A root service takes a root peer for the administrator, and many will start a program on request. A socket
	// that is older than the sandbox is known by the process that made it listen.
	binder = bpf_sk_storage_get(&binders, peer, NULL, 0);
	if (is_stream && (!binder || *binder != member->sandbox) && !peer->sk_uid.val &&
	    !peek(cred, bpf_get_current_task_btf()->cred, euid.val) &&
	    !pid_in_sandbox(peek(sock, peer, sk_peer_pid), member->sandbox))
		flags |= REQUEST_NEEDS_NAMING;
	return change(member, peek(unix_sock, peer, path.mnt), dentry, FILE_CONNECT, .flags = flags);
}

SEC("lsm/unix_stream_connect")
int unix_stream_connect(__u64 *ctx)
{
	return reach_socket(arg(struct sock *, 1), true);
}

SEC("lsm/unix_may_send")
int unix_may_send(__u64 *ctx)
{
	return reach_socket(arg(struct socket *, 1)->sk, false);
}
