// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Files that no member may change, whatever its policy says. They are known by inode, device or file system, so no
// mount or link gives them a name that escapes.
#pragma once

#include "path.h"

#define CONFIGFS_MAGIC 0x62656570
#define FUSE_CONTROL_MAGIC 0x65735543

struct protection {
	// Tells a protected inode from a later one at its address.
	__u64 inode_number;
	__u64 kind; // enum protection_kind
};

// By inode address, or by number for a character device.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, struct protection);
} protected SEC(".maps");

// Run by user space, to protect the file that it has open.
SEC("syscall")
int protect(struct protect_request *request)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct file **files = BPF_CORE_READ(task, files, fdt, fd), *file;
	struct protection protection = { .kind = request->kind }, *old;
	struct inode *inode;
	__u64 key;

	if (bpf_probe_read_kernel(&file, sizeof(file), files + request->fd) || !file)
		return EBADF;
	inode = BPF_CORE_READ(file, f_inode);
	protection.inode_number = BPF_CORE_READ(inode, i_ino);
	key = (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFCHR ? BPF_CORE_READ(inode, i_rdev) : (__u64)inode;
	old = bpf_map_lookup_elem(&protected, &key);
	if (old)
		protection.kind |= old->kind;
	return -bpf_map_update_elem(&protected, &key, &protection, BPF_ANY);
}

static __always_inline __u64 protection_of(__u64 dentry)
{
	__u64 inode = peek(dentry, dentry, d_inode);
	struct protection *protection = inode ? bpf_map_lookup_elem(&protected, &inode) : NULL;

	return protection && protection->inode_number == peek(inode, inode, i_ino) ? protection->kind : 0;
}

// A raw disk would give every file a second name, and the sensor's own devices would give a member its voice.
static __always_inline bool is_protected_device(const struct inode *inode)
{
	__u32 type = inode->i_mode & S_IFMT;
	__u64 device = inode->i_rdev;

	return type == S_IFBLK || (type == S_IFCHR && bpf_map_lookup_elem(&protected, &device));
}

// Of procfs, a member may change only what belongs to its own sandbox's tasks. The rest is kernel settings, some of
// which name programs that the kernel would start outside the sandbox.
static __always_inline bool is_own_proc_file(const struct scratch *s, __u64 dentry)
{
	__u64 inode = peek(dentry, dentry, d_inode), link;

	link = peek(pid, peek(proc_inode, inode - field_offset(proc_inode, vfs_inode), pid), tasks[0].first);
	return link && in_sandbox(link - field_offset(task_struct, pid_links), s->sandbox);
}

static long ancestor_step(__u32 step, struct loop *loop)
{
	struct scratch *s = loop->s;
	__u64 dentry = s->dentry;

	if (protection_of(dentry) & PROTECT_TREE)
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
	if ((s->request.operation == FILE_RENAME || s->request.operation == FILE_REMOVE) && protection_of(s->dentry))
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
