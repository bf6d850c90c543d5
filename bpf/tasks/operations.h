// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Hooks for the operations that a policy's syscalls section names, and for tracing system calls.
#pragma once

#include "arch.h"
#include "mounts.h"

#define CAP_NET_ADMIN 12
#define CAP_SYS_MODULE 16
#define CAP_SYS_ADMIN 21
#define CAP_SYS_BOOT 22
#define CAP_SYS_TIME 25
#define CAP_OPT_NOAUDIT 0x2

#define AF_PACKET 17
#define AF_VSOCK 40
#define AF_XDP 44
#define SOCK_RAW 3
#define SOCK_PACKET 10

#define MS_REMOUNT 0x20
#define MS_BIND 0x1000
// MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE and MS_SHARED.
#define MS_PROPAGATION 0x1e0000

#define PTRACE_MODE_ATTACH 0x2
#define PTRACE_MODE_NOAUDIT 0x4

// The values of enum kernel_read_file_id and enum kernel_load_data_id.
#define READING_FIRMWARE 1
#define READING_KEXEC_IMAGE 3
#define READING_KEXEC_INITRAMFS 4

// Judges an operation by the policy. If it is dangerous, self-protection denies what the policy wouldn't.
__noinline int judge_operation(__u32 operation, bool dangerous)
{
	struct member *member = current_member();
	verdict_t verdict = DENIED;
	__u32 policy_tag = 0;
	void *table;

	if (!member)
		return 0;
	table = table_of(member->sandbox);
	if (table) {
		policy_tag = cell(table, CELL_TAG);
		verdict = cell(table, CELL_OPERATIONS + operation);
		if (operation == OP_MOUNT)
			verdict = stronger(verdict, because(cell(table, CELL_FIXED_MOUNTS), REASON_FIXED_MOUNTS));
	}
	if (dangerous)
		verdict = stronger(verdict, denied_for(REASON_SELF_PROTECTION));
	return conclude_operation(operation, verdict, policy_tag);
}

static __always_inline int operation(enum operation op, bool dangerous)
{
	return hook_result(judge_operation(op, dangerous));
}

#define OPERATION_HOOK(hook, op, dangerous)      \
	SEC("lsm/" #hook)                        \
	int hook(__u64 *ctx)                     \
	{                                        \
		return operation(op, dangerous); \
	}

OPERATION_HOOK(sb_remount, OP_MOUNT, reaches_agent(0))
OPERATION_HOOK(sb_pivotroot, OP_MOUNT, reaches_agent(0))
OPERATION_HOOK(move_mount, OP_MOUNT, reaches_agent(mount_arg(ctx, 1)))
OPERATION_HOOK(path_chroot, OP_CHROOT, false)
OPERATION_HOOK(perf_event_open, OP_PERF, false)
OPERATION_HOOK(userns_create, OP_USERNS, false)
// Detaching a link by its ID has no hook of its own, so every command is refused.
OPERATION_HOOK(bpf, OP_BPF, true)

SEC("lsm/sb_mount")
int sb_mount(__u64 *ctx)
{
	__u64 flags = ctx[3];
	// The kernel tests the flags in this order.
	bool adds = !(flags & MS_REMOUNT) && ((flags & MS_BIND) || !(flags & MS_PROPAGATION));

	return operation(OP_MOUNT, reaches_agent(adds ? mount_arg(ctx, 1) : 0));
}

SEC("lsm/sb_umount")
int sb_umount(__u64 *ctx)
{
	struct mount *mount = (struct mount *)mount_of(nullable_arg(ctx, 0));

	return operation(OP_MOUNT, arg(struct vfsmount *, 0)->mnt_sb->s_magic == BPF_FS_MAGIC ||
					   reaches_agent((__u64)BPF_CORE_READ(mount, mnt_parent)));
}

static __always_inline int load_into_kernel(__u32 id)
{
	if (id == READING_FIRMWARE)
		return 0;
	return operation(id == READING_KEXEC_IMAGE || id == READING_KEXEC_INITRAMFS ? OP_KEXEC : OP_MODULE, true);
}

SEC("lsm/kernel_load_data")
int kernel_load_data(__u64 *ctx)
{
	return load_into_kernel(ctx[0]);
}

SEC("lsm/kernel_read_file")
int kernel_read_file(__u64 *ctx)
{
	return load_into_kernel(ctx[1]);
}

// Some calls have no hook but their capability check: most of the new mount calls, removing a module, rebooting, and
// adjusting the clock.
SEC("lsm/capable")
int capable(__u64 *ctx)
{
	__u32 capability = ctx[2];
	struct syscall call;

	if (ctx[3] & CAP_OPT_NOAUDIT)
		return 0;
	if (capability == CAP_NET_ADMIN)
		return administer_network();
	if (capability == CAP_SYS_BOOT)
		return operation(OP_KEXEC, true);
	if (capability == CAP_SYS_TIME)
		return operation(OP_SETTIME, false);
	if ((capability != CAP_SYS_ADMIN && capability != CAP_SYS_MODULE) || !current_member())
		return 0;
	read_syscall(&call);
	if (is_new_mount_call(call.number))
		return operation(OP_MOUNT, call.number == NR_MOUNT_SETATTR && reaches_agent(0));
	if (call.number == (call.compat ? NR_COMPAT_DELETE_MODULE : NR_DELETE_MODULE))
		return operation(OP_MODULE, true);
	return 0;
}

SEC("lsm/socket_create")
int socket_create(__u64 *ctx)
{
	int family = ctx[0], type = ctx[1], for_kernel = ctx[3];

	if (for_kernel)
		return 0;
	// The host knows a guest's sensor by its channel alone.
	if (family == AF_VSOCK)
		return current_member() ? refuse(OP_VSOCK) : 0;
	if (family == AF_PACKET || family == AF_XDP ||
	    ((family == AF_INET || family == AF_INET6) && (type == SOCK_RAW || type == SOCK_PACKET)))
		return operation(OP_RAWSOCKET, false);
	return suits_vmm(family, type, ctx[2]) ? 0 : refuse_vmm_network();
}

// Making a ring's file is the one step of io_uring_setup that has a hook.
SEC("lsm/inode_init_security_anon")
int inode_init_security_anon(__u64 *ctx)
{
	char name[16] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), arg(struct qstr *, 1)->name);
	return bpf_strncmp(name, sizeof(name), "[io_uring]") ? 0 : operation(OP_IO_URING, false);
}

// Attaching covers process_vm_readv, pidfd_getfd and /proc/PID/mem too. Merely reading is what ps does, so a policy
// doesn't refuse it; but it also opens /proc/PID/fd and /proc/PID/root, so it stops at the sandbox's edge.
SEC("lsm/ptrace_access_check")
int ptrace_access_check(__u64 *ctx)
{
	struct member *member = current_member();
	__u32 mode = ctx[1];
	bool outside;

	if (!member)
		return 0;
	outside = !in_sandbox(ctx[0], member->sandbox);
	if (mode & PTRACE_MODE_ATTACH)
		return operation(OP_PTRACE, outside);
	if (!outside)
		return 0;
	// With NOAUDIT the kernel only asks whether to blank some fields of a file that it shows anyway.
	return mode & PTRACE_MODE_NOAUDIT ? -EPERM : refuse(OP_PTRACE);
}

SEC("lsm/ptrace_traceme")
int ptrace_traceme(__u64 *ctx)
{
	struct member *member = current_member();

	return member ? operation(OP_PTRACE, !in_sandbox(ctx[0], member->sandbox)) : 0;
}

// This costs every process on the host something, so it is attached only while a policy traces system calls.
//
// A tracepoint runs its older program first. So in an upgrade the older reports for as long as it is attached, and
// tells the newer so.
SEC("tp_btf/sys_enter")
int sys_enter(__u64 *ctx)
{
	struct member *member = live_member(bpf_get_current_task());
	struct progress *phase = own_phase();
	struct syscall call;
	bool traced;
	void *table;

	if (!member || !phase)
		return 0;
	traced = member->traced && member->traced != (__u16)(generation | 1 << 15);
	member->traced = phase->superseded ? generation | 1 << 15 : 0;
	if (traced || !phase->armed || !(table = table_of(member->sandbox)))
		return 0;
	read_syscall(&call);
	if (call.number >= (CELL_TRACED_COMPAT - CELL_TRACED) * 64 ||
	    !(cell(table, (call.compat ? CELL_TRACED_COMPAT : CELL_TRACED) + call.number / 64) >> call.number % 64 & 1))
		return 0;

	struct {
		struct task_record record;
		__u64 args[6];
	} out = { .record = { .header.kind = RECORD_SYSCALL, .value = call.number, .args_len = sizeof(out.args) } };

	out.record.header.policy_tag = cell(table, CELL_TAG);
	out.record.header.flags = call.compat ? RECORD_COMPAT : 0;
	__builtin_memcpy(out.args, call.args, sizeof(out.args));
	describe_process(&out.record);
	emit(&out.record.header, sizeof(out));
	return 0;
}
