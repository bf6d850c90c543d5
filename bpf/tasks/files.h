// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Hooks for opening, creating, removing, renaming and truncating files.
#pragma once

#include "devices.h"
#include "judge.h"

#define RENAME_EXCHANGE 2

// Judges a change to a name. Any extra arguments are more fields of the request.
#define change(member, vfsmount, target, op, ...)                                                           \
	({                                                                                                  \
		struct request request_ = {                                                                 \
			.mount = (__u64)(vfsmount), .dentry = (__u64)(target), .operation = op, __VA_ARGS__ \
		};                                                                                          \
		is_pathless(request_.mount) ? 0 : decide(judge_change, member, &request_);                  \
	})

// Judges the access that an open file gives.
static __always_inline int access_file(struct member *member, struct file *file, bool received)
{
	struct request request = { .mount = (__u64)file->f_path.mnt, .dentry = (__u64)file->f_path.dentry };
	struct inode *inode = file->f_inode;
	__u32 type = inode->i_mode & S_IFMT, mode = file->f_mode;
	bool created = (mode & FMODE_CREATED) && !received;

	if (type == S_IFCHR) {
		__u32 group;

		// The grant decides on a VFIO device, whatever the rules say of its path.
		if (may_be_vfio_node(inode) && ((group = node_group(inode)) != UNKNOWN_GROUP ||
						lies_among_vfio_nodes((__u64)BPF_CORE_READ(file, f_path.dentry))))
			return use_device(member->sandbox, group);
		if (opens_own_terminal(inode) && is_vmm(member))
			return 0;
	}
	if (received && is_vfio_descriptor(file))
		return use_device(member->sandbox, descriptor_group((__u64)BPF_CORE_READ(file, private_data)));
	// A VMM can take no descriptor. Its manager hands it disks and taps that it could not open itself.
	if (received && is_vmm(member))
		return 0;
	// On 6.1 overlayfs opens the layer's inode under the overlay's own path, which was judged a moment ago.
	if (is_pathless(request.mount) || inode != file->f_path.dentry->d_inode || is_layer(request.mount))
		return 0;
	if (is_protected_device(inode, member))
		request.floor = denied_for(REASON_SELF_PROTECTION);
	request.flags = (received ? REQUEST_QUIET : 0) | (type == S_IFDIR ? REQUEST_DIRECTORY : 0);

	// Access mode 3 neither reads nor writes, yet allows every ioctl.
	if ((mode & (FMODE_READ | FMODE_WRITE)) == FMODE_READ && !(file->f_flags & O_TRUNC) && !created) {
		if (file->f_flags & OPEN_FOR_EXEC)
			request.flags |= REQUEST_FOR_EXEC | REQUEST_HAS_ARGV;
		request.operation = FILE_READ;
		return decide(judge_read, member, &request);
	}
	request.operation = created ? FILE_CREATE : FILE_WRITE;
	if (created && (member->flags & MEMBER_CREATE_REPORTED))
		request.flags |= REQUEST_SILENT;
	// Writing to a device changes no file.
	else if (type != S_IFREG)
		request.flags |= REQUEST_QUIET;
	else if (!created && (file->f_flags & O_TRUNC))
		member->truncating = request.dentry;
	return decide(judge_change, member, &request);
}

SEC("lsm/file_open")
int file_open(__u64 *ctx)
{
	struct member *member = current_member();

	if (!member)
		return open_as_outsider(arg(struct file *, 0)->f_inode);
	member->truncating = 0;
	return access_file(member, arg(struct file *, 0), false);
}

SEC("lsm/file_receive")
int file_receive(__u64 *ctx)
{
	struct member *member = current_member();
	struct file *file = arg(struct file *, 0);

	return !member || (file->f_mode & FMODE_PATH) ? 0 : access_file(member, file, true);
}

// O_CREAT comes here too: denying it only at the open would leave the file behind. It may come before the name has
// been looked up, though. Then the file may well exist, and the open reports what really happened.
SEC("lsm/path_mknod")
int path_mknod(__u64 *ctx)
{
	struct member *member = current_member();
	struct dentry *dentry = arg(struct dentry *, 1);
	__u32 type = ctx[2] & S_IFMT, flags = 0;

	// Procfs creates nothing, and "> /dev/stdout" passes through it.
	if (!member || dentry->d_sb->s_magic == PROC_SUPER_MAGIC)
		return 0;
	if (type == S_IFCHR || type == S_IFBLK)
		flags = REQUEST_MAKES_DEVICE;
	if (type == S_IFREG && !peek(dentry, dentry, d_hash.pprev)) {
		flags = REQUEST_SILENT;
		__sync_fetch_and_and(&member->flags, ~MEMBER_CREATE_REPORTED);
	} else {
		__sync_fetch_and_or(&member->flags, MEMBER_CREATE_REPORTED);
	}
	return change(member, arg(struct path *, 0)->mnt, dentry, FILE_CREATE, .flags = flags);
}

// Defines a hook whose arguments are a directory and a name in it.
#define NAME_HOOK(hook, op, request_flags)                                                                          \
	SEC("lsm/" #hook)                                                                                           \
	int hook(__u64 *ctx)                                                                                        \
	{                                                                                                           \
		struct member *member = current_member();                                                           \
		return member ? change(member, arg(struct path *, 0)->mnt, ctx[1], op, .flags = request_flags) : 0; \
	}

NAME_HOOK(path_mkdir, FILE_CREATE, REQUEST_DIRECTORY)
NAME_HOOK(path_symlink, FILE_SYMLINK, 0)
NAME_HOOK(path_unlink, FILE_REMOVE, 0)
NAME_HOOK(path_rmdir, FILE_REMOVE, REQUEST_DIRECTORY)

SEC("lsm/path_rename")
int path_rename(__u64 *ctx)
{
	struct member *member = current_member();
	struct request request = { .dentry = ctx[1], .new_dentry = ctx[3], .operation = FILE_RENAME };

	if (!member)
		return 0;
	request.mount = (__u64)arg(struct path *, 0)->mnt;
	request.flags = (ctx[4] & RENAME_EXCHANGE ? REQUEST_EXCHANGE : 0) |
			(type_of(request.dentry) == S_IFDIR ? REQUEST_DIRECTORY : 0);
	return decide(judge_move, member, &request);
}

// The kernel has already made sure that both names are on one mount.
SEC("lsm/path_link")
int path_link(__u64 *ctx)
{
	struct member *member = current_member();
	struct request request = { .dentry = ctx[0], .new_dentry = ctx[2], .operation = FILE_LINK };

	if (!member)
		return 0;
	request.mount = (__u64)arg(struct path *, 1)->mnt;
	return decide(judge_move, member, &request);
}

static __always_inline int truncate(const struct path *path)
{
	struct member *member = current_member();
	__u32 flags;

	if (!member)
		return 0;
	flags = member->truncating == (__u64)path->dentry ? REQUEST_QUIET : 0;
	member->truncating = 0;
	return change(member, path->mnt, path->dentry, FILE_TRUNCATE, .flags = flags);
}

SEC("lsm/path_truncate")
int path_truncate(__u64 *ctx)
{
	return truncate(arg(struct path *, 0));
}

// From 6.2, truncating through a descriptor has a hook of its own.
SEC("lsm/file_truncate")
int file_truncate(__u64 *ctx)
{
	return truncate(&arg(struct file *, 0)->f_path);
}
