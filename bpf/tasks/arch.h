// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The current system call, on each architecture and its 32-bit interface.
#pragma once

#include "kernel.h"

struct syscall {
	__u64 args[6];
	__u32 number;
	bool compat;
};

#define NR_MOUNT_SETATTR 442
#define NR_COMPAT_EXECVE 11
#define NR_COMPAT_DELETE_MODULE 129

#ifdef __TARGET_ARCH_x86

#define NR_IOCTL 16
#define NR_EXECVE 59
#define NR_DELETE_MODULE 176
#define X32_SYSCALL_BIT 0x40000000
#define TS_COMPAT 0x2

static __always_inline void read_syscall(struct syscall *call)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);

	call->compat = task->thread_info.status & TS_COMPAT;
	call->number = regs->orig_ax & ~X32_SYSCALL_BIT;
	call->args[2] = regs->dx;
	if (call->compat) {
		call->args[0] = (__u32)regs->bx;
		call->args[1] = (__u32)regs->cx;
		call->args[2] = (__u32)call->args[2];
		call->args[3] = (__u32)regs->si;
		call->args[4] = (__u32)regs->di;
		call->args[5] = (__u32)regs->bp;
	} else {
		call->args[0] = regs->di;
		call->args[1] = regs->si;
		call->args[3] = regs->r10;
		call->args[4] = regs->r8;
		call->args[5] = regs->r9;
	}
}

#else

#define NR_IOCTL 29
#define NR_EXECVE 221
#define NR_DELETE_MODULE 106
#define TIF_32BIT 22

static __always_inline void read_syscall(struct syscall *call)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);

	call->compat = task->thread_info.flags & (1 << TIF_32BIT);
	call->number = regs->syscallno;
	call->args[0] = regs->orig_x0;
	call->args[1] = regs->regs[1];
	call->args[2] = regs->regs[2];
	call->args[3] = regs->regs[3];
	call->args[4] = regs->regs[4];
	call->args[5] = regs->regs[5];
}

#endif

// open_tree, move_mount, fsopen, fsconfig, fsmount, fspick, mount_setattr and open_tree_attr: the same everywhere.
static __always_inline bool is_new_mount_call(__u32 number)
{
	return (number >= 428 && number <= 433) || number == NR_MOUNT_SETATTR || number == 467;
}
