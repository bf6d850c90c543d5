// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Hooks that decide which programs run.
#pragma once

#include "judge.h"

#define PROT_EXEC 0x4

// Called for a script and again for its interpreter, but not for an ELF interpreter.
SEC("lsm/bprm_check_security")
int bprm_check_security(__u64 *ctx)
{
	struct member *member = current_member();
	struct file *file = arg(struct linux_binprm *, 0)->file;
	struct request request = { .flags = REQUEST_HAS_ARGV };

	if (!member)
		return 0;
	request.mount = (__u64)file->f_path.mnt;
	request.dentry = (__u64)file->f_path.dentry;
	return decide(judge_exec, member, &request);
}

SEC("lsm/bprm_committed_creds")
int bprm_committed_creds(__u64 *ctx)
{
	struct member *member = current_member();

	if (member)
		__sync_fetch_and_or(&member->flags, MEMBER_BARE);
	return 0;
}

// An allowlist can't apply to all code that is mapped, or every library would have to be on it. But "ld.so PROGRAM"
// runs a program by mapping it. So the first code that a program without an interpreter maps is judged as a program,
// and all other code only by the deny and kill rules.
SEC("lsm/mmap_file")
int mmap_file(__u64 *ctx)
{
	struct request request = {};
	struct member *member;
	__u64 file;
	int result;

	if (!(ctx[2] & PROT_EXEC) || !(member = current_member()) || !(file = nullable_arg(ctx, 0)))
		return 0;
	if (file == (__u64)bpf_get_current_task_btf()->mm->exe_file)
		return 0;
	request.mount = peek(file, file, f_path.mnt);
	request.dentry = peek(file, file, f_path.dentry);
	if (!(member->flags & MEMBER_BARE) || (peek(file, file, f_flags) & OPEN_FOR_EXEC))
		request.flags = REQUEST_LIBRARY;
	result = decide(judge_exec, member, &request);
	if (!result)
		__sync_fetch_and_and(&member->flags, ~MEMBER_BARE);
	return result;
}

SEC("lsm/file_mprotect")
int file_mprotect(__u64 *ctx)
{
	struct file *file = arg(struct vm_area_struct *, 0)->vm_file;
	struct request request = { .flags = REQUEST_LIBRARY };
	struct member *member;

	if (!file || !(ctx[2] & PROT_EXEC) || !(member = current_member()))
		return 0;
	request.mount = (__u64)file->f_path.mnt;
	request.dentry = (__u64)file->f_path.dentry;
	// From 6.7 a mapping of an overlay's file holds the layer's path, and the overlay's beside it.
	if (bpf_core_field_exists(((struct backing_file *)0)->user_path) && is_layer(request.mount)) {
		request.mount = peek(backing_file, file, user_path.mnt);
		request.dentry = peek(backing_file, file, user_path.dentry);
	}
	return decide(judge_exec, member, &request);
}
