// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Hooks for a file's mode, owner, times, extended attributes and flags.
#pragma once

#include "files.h"

#define ATTR_TIMES_SET (1 << 16)
#define ATTR_TOUCH (1 << 17)

#define TIOCSTI 0x5412
#define TIOCLINUX 0x541c

// Set by the loader if inode_setattr has an idmap before its other arguments (6.9).
const volatile bool setattr_has_idmap;

static __always_inline __u32 directory_flag(__u64 dentry)
{
	return type_of(dentry) == S_IFDIR ? REQUEST_DIRECTORY : 0;
}

static __always_inline int change_path(const struct path *path, enum file_operation op)
{
	struct member *member = current_member();

	return member ? change(member, path->mnt, path->dentry, op, .flags = directory_flag((__u64)path->dentry)) : 0;
}

SEC("lsm/path_chmod")
int path_chmod(__u64 *ctx)
{
	return change_path(arg(struct path *, 0), FILE_CHMOD);
}

SEC("lsm/path_chown")
int path_chown(__u64 *ctx)
{
	return change_path(arg(struct path *, 0), FILE_CHOWN);
}

// The inode hooks get no mount, but every route to them first asks to write to one. The kernel skips an fentry program
// while a preempted task is inside it, so the loader attaches each of these twice.
static __always_inline int note_mount(__u64 vfsmount)
{
	struct member *member = live_member(bpf_get_current_task());

	if (member)
		member->write_mount = vfsmount;
	return 0;
}

SEC("fentry/mnt_want_write")
int mnt_want_write(__u64 *ctx)
{
	return note_mount(ctx[0]);
}

SEC("fentry/mnt_want_write_file")
int mnt_want_write_file(__u64 *ctx)
{
	return note_mount((__u64)arg(struct file *, 0)->f_path.mnt);
}

static __always_inline int change_inode(__u64 dentry, enum file_operation op)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = current_member();
	__u64 mount, file_system;
	bool elsewhere;

	if (!member)
		return 0;
	mount = member->write_mount;
	file_system = peek(vfsmount, mount, mnt_sb);
	elsewhere = file_system != peek(dentry, dentry, d_sb);
	// Overlayfs repeats a change on its upper layer, and makes changes of its own there, with borrowed credentials.
	if (task->cred != task->real_cred && (elsewhere || is_layer(mount)))
		return 0;
	// Without the right mount the walk fails, and the verdict is that on a path that can't be resolved.
	if (elsewhere || is_layer(mount))
		mount = 0;
	return change(member, mount, dentry, op, .flags = directory_flag(dentry));
}

// Mode, owner and size come here too, but have been judged by their path hooks.
SEC("lsm/inode_setattr")
int inode_setattr(__u64 *ctx)
{
	__u64 dentry, attributes;

	// The barriers keep the compiler from choosing between addresses: the verifier wants constant offsets into ctx.
	if (setattr_has_idmap) {
		dentry = ctx[1];
		attributes = ctx[2];
		barrier_var(attributes);
	} else {
		attributes = ctx[1];
		dentry = ctx[0];
		barrier_var(dentry);
	}
	return peek(iattr, attributes, ia_valid) & (ATTR_TIMES_SET | ATTR_TOUCH) ? change_inode(dentry, FILE_SET_TIMES)
										 : 0;
}

#define ATTRIBUTE_HOOK(hook)                                      \
	SEC("lsm/" #hook)                                         \
	int hook(__u64 *ctx)                                      \
	{                                                         \
		return change_inode(ctx[1], FILE_SET_ATTRIBUTES); \
	}

ATTRIBUTE_HOOK(inode_setxattr)
ATTRIBUTE_HOOK(inode_removexattr)
// From 6.2, ACLs no longer pass the two above.
ATTRIBUTE_HOOK(inode_set_acl)
ATTRIBUTE_HOOK(inode_remove_acl)

#define ioctl_code(type, number) ((type) << 8 | (number))

// These change a file or a directory through a descriptor that need not be open for writing.
static __always_inline bool changes_file(__u32 command)
{
	// The size differs between the 64-bit and 32-bit forms, so it is left out.
	switch (command & 0xffff) {
	case ioctl_code('f', 2):   // FS_IOC_SETFLAGS
	case ioctl_code('f', 4):   // EXT4_IOC_SETVERSION
	case ioctl_code('f', 19):  // FS_IOC_SET_ENCRYPTION_POLICY
	case ioctl_code('f', 133): // FS_IOC_ENABLE_VERITY
	case ioctl_code('v', 2):   // FS_IOC_SETVERSION
	case ioctl_code('X', 32):  // FS_IOC_FSSETXATTR
	case ioctl_code(0x94, 1):  // BTRFS_IOC_SNAP_CREATE
	case ioctl_code(0x94, 14): // BTRFS_IOC_SUBVOL_CREATE
	case ioctl_code(0x94, 15): // BTRFS_IOC_SNAP_DESTROY
	case ioctl_code(0x94, 23): // BTRFS_IOC_SNAP_CREATE_V2
	case ioctl_code(0x94, 24): // BTRFS_IOC_SUBVOL_CREATE_V2
	case ioctl_code(0x94, 63): // BTRFS_IOC_SNAP_DESTROY_V2
		return true;
	}
	return false;
}

static __always_inline int ioctl(struct file *file, __u32 command)
{
	__u32 type = file->f_inode->i_mode & S_IFMT;
	struct member *member;

	if (binds_device(command) && may_be_vfio_node(file->f_inode) && (member = current_member()))
		return use_device(member->sandbox, node_group(file->f_inode));
	// Typing into a terminal would run commands in the shell that started the sandbox.
	if (command == TIOCSTI || command == TIOCLINUX)
		return current_member() ? refuse(OP_TERMINAL_INPUT) : 0;
	if ((type != S_IFREG && type != S_IFDIR) || !changes_file(command))
		return 0;
	return change_path(&file->f_path, FILE_SET_ATTRIBUTES);
}

SEC("lsm/file_ioctl")
int file_ioctl(__u64 *ctx)
{
	return ioctl(arg(struct file *, 0), ctx[1]);
}

SEC("lsm/file_ioctl_compat")
int file_ioctl_compat(__u64 *ctx)
{
	return ioctl(arg(struct file *, 0), ctx[1]);
}
