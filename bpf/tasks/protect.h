// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Files that no member may change, whatever its policy says. They are known by inode, device or file system, so no
// mount or link gives them a name that escapes.
#pragma once

#include "path.h"
#include "vmm.h"

#define CONFIGFS_MAGIC 0x62656570
#define FUSE_CONTROL_MAGIC 0x65735543

// To enum protection_kind. It holds no file open, and outlasts upgrades.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8 * MAX_SANDBOXES);
	__type(key, struct protected_file);
	__type(value, __u32);
} protected SEC(".maps");

// A mount namespace's key in that map. Where the kernel numbers them, it differs from an earlier one's at the address.
static __always_inline void name_namespace(struct protected_file *file, struct mnt_namespace *namespace)
{
	file->inode = (__u64) namespace;
	file->device = -1;
	file->generation = bpf_core_field_exists(namespace->seq) ? BPF_CORE_READ(namespace, seq) : 0;
}

// Run by user space, for a file that it has open. What stat says of a file is not always what its inode has.
SEC("syscall")
int identify(struct identify_request *request)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct file **files = BPF_CORE_READ(task, files, fdt, fd), *file;
	struct inode *inode;

	if (request->fd < 0) {
		name_namespace(&request->file, BPF_CORE_READ(task, nsproxy, mnt_ns));
		return 0;
	}
	if (bpf_probe_read_kernel(&file, sizeof(file), files + request->fd) || !file)
		return EBADF;
	inode = BPF_CORE_READ(file, f_inode);
	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFCHR) {
		request->file.inode = BPF_CORE_READ(inode, i_rdev);
		return 0;
	}
	request->file.inode = BPF_CORE_READ(inode, i_ino);
	request->file.device = BPF_CORE_READ(inode, i_sb, s_dev);
	request->file.generation = BPF_CORE_READ(inode, i_generation);
	return 0;
}

// How a file is protected from all sandboxes, or from one.
static __always_inline __u32 protection_from(struct protected_file *file, __u32 sandbox)
{
	__u32 *kind = bpf_map_lookup_elem(&protected, file), from_all = kind ? *kind : 0;

	file->sandbox = sandbox;
	kind = bpf_map_lookup_elem(&protected, file);
	return from_all | (kind ? *kind : 0);
}

static __always_inline __u32 protection_of(__u64 dentry, __u32 sandbox)
{
	__u64 inode = peek(dentry, dentry, d_inode);
	struct protected_file file = {};

	if (!inode)
		return 0;
	file.inode = peek(inode, inode, i_ino);
	file.device = peek(super_block, peek(inode, inode, i_sb), s_dev);
	file.generation = peek(inode, inode, i_generation);
	return protection_from(&file, sandbox);
}

// A raw disk would give every file a second name, and the sensor's own devices would give a member its voice.
// A VMM's table says which disks are its own.
static __always_inline bool is_protected_device(const struct inode *inode, const struct member *member)
{
	struct protected_file file = { .inode = inode->i_rdev };
	__u32 type = inode->i_mode & S_IFMT;

	return type == S_IFBLK ? !is_vmm(member) : type == S_IFCHR && protection_from(&file, member->sandbox);
}

// The struct pid that a file in procfs belongs to, or 0.
static __always_inline __u64 proc_file_pid(__u64 dentry)
{
	return peek(proc_inode, peek(dentry, dentry, d_inode) - field_offset(proc_inode, vfs_inode), pid);
}

// Of procfs, a member may change only what belongs to its own sandbox's tasks. The rest is kernel settings, some of
// which name programs that the kernel would start outside the sandbox.
static __always_inline bool is_own_proc_file(const struct scratch *s, __u64 dentry)
{
	return pid_in_sandbox(proc_file_pid(dentry), s->actor.sandbox);
}

// Reports whether a file is in the /proc directory of a task outside the sandbox.
__noinline int is_foreign_proc_file(const struct scratch *s, __u64 dentry)
{
	return s && peek(super_block, peek(dentry, dentry, d_sb), s_magic) == PROC_SUPER_MAGIC &&
	       proc_file_pid(dentry) && !is_own_proc_file(s, dentry);
}

static long ancestor_step(__u32 step, struct loop *loop)
{
	struct scratch *s = loop->s;
	__u64 dentry = s->dentry;

	if (protection_of(dentry, s->actor.sandbox) & PROTECT_TREE)
		return end_walk(s, REASON_SELF_PROTECTION);
	s->dentry = peek(dentry, dentry, d_parent);
	return s->dentry == dentry;
}

// Reports whether the request may not change s->dentry.
__noinline int is_protected(struct scratch *s)
{
	struct loop loop = { s };

	if (!s)
		return true;
	switch (peek(super_block, peek(dentry, s->dentry, d_sb), s_magic)) {
	case PROC_SUPER_MAGIC:
		return !is_own_proc_file(s, s->dentry);
	case BPF_FS_MAGIC:
	case CGROUP_SUPER_MAGIC:
	case CGROUP2_SUPER_MAGIC:
	case SYSFS_MAGIC:
	case SECURITYFS_MAGIC:
	case SELINUX_MAGIC:
	case SMACK_MAGIC:
	case TRACEFS_MAGIC:
	case DEBUGFS_MAGIC:
	case BINFMTFS_MAGIC:
	case EFIVARFS_MAGIC:
	case PSTOREFS_MAGIC:
	case CONFIGFS_MAGIC:
	case FUSE_CONTROL_MAGIC:
		return true;
	}
	if ((s->request.operation == FILE_RENAME || s->request.operation == FILE_REMOVE) &&
	    protection_of(s->dentry, s->actor.sandbox))
		return true;
	s->failure = 0;
	bpf_loop(PATH_BYTES, ancestor_step, &loop, 0);
	return s->failure;
}

static __always_inline verdict_t self_protection(struct scratch *s, __u64 dentry)
{
	s->dentry = dentry;
	return is_protected(s) ? denied_for(REASON_SELF_PROTECTION) : ALLOWED;
}
