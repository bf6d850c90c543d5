// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Who may use a VFIO device: a sandbox that is granted its IOMMU group, and one at a time.
#pragma once

#include "report.h"

// VFIO's nodes have majors that the kernel hands out, and those start here.
#define FIRST_DYNAMIC_MAJOR 234
#define MINOR_BITS 20

#define VFIO_GROUP_SET_CONTAINER 0x3b68
#define VFIO_GROUP_GET_DEVICE_FD 0x3b6a
#define VFIO_DEVICE_BIND_IOMMUFD 0x3b76

// See enum device_fact. It outlasts upgrades.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8 * MAX_SANDBOXES);
	__type(key, struct device_key);
	__type(value, __u64);
} devices SEC(".maps");

static __always_inline __u64 *device_fact(enum device_fact fact, __u32 scope, __u64 id)
{
	struct device_key key = { fact, scope, id };

	return bpf_map_lookup_elem(&devices, &key);
}

static __always_inline __u32 owner_of(__u32 group)
{
	__u64 *owner = device_fact(DEVICE_OWNER, 0, group);

	return owner ? *owner : 0;
}

// Gives a group to a sandbox that has fewer than max, unless it has an owner. Returns the owner then, or 0.
// The count comes first, so that no race takes a sandbox past max.
static __always_inline __u32 take_group(__u32 sandbox, __u32 group, __u64 max)
{
	struct device_key key = { DEVICE_OWNER, 0, group };
	__u64 *held = device_fact(DEVICE_HELD, sandbox, 0), value = sandbox;
	__u32 owner = owner_of(group);

	if (owner || !held)
		return owner;
	if (__sync_fetch_and_add(held, 1) < max && !bpf_map_update_elem(&devices, &key, &value, BPF_NOEXIST))
		return sandbox;
	__sync_fetch_and_add(held, -1);
	return owner_of(group);
}

// Run by user space, to give a sandbox a group whatever its grants say, or to take one away.
SEC("syscall")
int own_device(struct ownership_request *request)
{
	struct device_key key = { DEVICE_OWNER, 0, request->group };
	__u32 sandbox = request->sandbox;
	__u64 *held;

	if (!request->release) {
		request->owner = take_group(sandbox, request->group, -1);
		return 0;
	}
	if (owner_of(request->group) == sandbox && !bpf_map_delete_elem(&devices, &key) &&
	    (held = device_fact(DEVICE_HELD, sandbox, 0)))
		__sync_fetch_and_add(held, -1);
	return 0;
}

static __always_inline bool is_delegate(void)
{
	__u64 inode = (__u64)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm, exe_file, f_inode);
	__u64 *known = device_fact(DEVICE_DELEGATE, peek(super_block, peek(inode, inode, i_sb), s_dev),
				   peek(inode, inode, i_ino));

	return known && *known == peek(inode, inode, i_generation);
}

// Judges the current task's use of a group, and makes its sandbox the owner if it may be. The sandbox of a task that
// is no member is 0. Returns whether the use is refused.
__noinline int judge_device(__u32 sandbox, __u32 group)
{
	struct task_record record = { .header.kind = RECORD_DEVICE, .value = group };
	enum reason reason = REASON_DEVICE_IN_USE;
	__u64 *max;
	__u32 owner;

	if (!sandbox) {
		if (!(owner = owner_of(group)) || is_delegate())
			return false;
		record.header.sandbox = owner;
		describe_task(&record, 0);
	} else {
		max = device_fact(DEVICE_GRANT, sandbox, group);
		owner = max ? take_group(sandbox, group, *max) : 0;
		if (owner == sandbox)
			return false;
		if (!owner)
			reason = REASON_DEVICE_NOT_GRANTED;
		describe_process(&record);
	}
	record.header.action = ACTION_DENY;
	record.header.reason = reason;
	emit(&record.header, sizeof(record));
	return true;
}

static __always_inline int use_device(__u32 sandbox, __u32 group)
{
	int refused = judge_device(sandbox, group);

	barrier_var(refused);
	return refused > 0 ? -EACCES : 0;
}

// All that most opens pay for devices.
static __always_inline bool may_be_vfio_node(const struct inode *inode)
{
	return (inode->i_mode & S_IFMT) == S_IFCHR && inode->i_rdev >> MINOR_BITS >= FIRST_DYNAMIC_MAJOR;
}

// The group of a node that user space has listed, or UNKNOWN_GROUP.
static __always_inline __u32 node_group(const struct inode *inode)
{
	__u64 *group = device_fact(DEVICE_NODE, 0, inode->i_rdev);

	return group ? *group : UNKNOWN_GROUP;
}

#define is_named(entry, text)                                                                       \
	({                                                                                          \
		char name_[sizeof(text) + 1] = {};                                                  \
		bpf_probe_read_kernel_str(name_, sizeof(name_), BPF_CORE_READ(entry, d_name.name)); \
		!bpf_strncmp(name_, sizeof(name_), text);                                           \
	})

// Nothing in an unopened node names its driver, so one that is not listed is known by its place: vfio/ or
// vfio/devices/. One that was made elsewhere opens, and is refused at the ioctl that would give a device.
__noinline int lies_among_vfio_nodes(__u64 address)
{
	struct dentry *parent = BPF_CORE_READ((struct dentry *)address, d_parent);

	if (is_named(parent, "devices"))
		parent = BPF_CORE_READ(parent, d_parent);
	return is_named(parent, "vfio");
}

// The descriptor that a group gives for a device has no node.
static __always_inline bool is_vfio_descriptor(struct file *file)
{
	struct dentry *dentry = file->f_path.dentry;

	return file->f_inode->i_sb->s_magic == ANON_INODE_FS_MAGIC && is_named(dentry, "[vfio-device]");
}

// Returns the group of such a descriptor. VFIO may be a module, whose types can't be relocated. But its private data
// starts with a pointer to the device, or from 6.6 to something that does; and a device is known by pointing at itself.
__noinline __u32 descriptor_group(__u64 private_data)
{
	struct device *device = (struct device *)private_data;
	struct iommu_group *group;

	if (!bpf_core_field_exists(((struct iommu_group *)0)->id))
		return UNKNOWN_GROUP;
	for (int depth = 0; depth < 2; depth++) {
		if (bpf_probe_read_kernel(&device, sizeof(device), device) || !device)
			break;
		if (BPF_CORE_READ(device, p, device) == device && (group = BPF_CORE_READ(device, iommu_group)))
			return BPF_CORE_READ(group, id);
	}
	return UNKNOWN_GROUP;
}

// A task that current_member passes over may still be a member, which another generation judges.
static __always_inline int open_as_outsider(const struct inode *inode)
{
	return may_be_vfio_node(inode) && !live_member(bpf_get_current_task()) ? use_device(0, node_group(inode)) : 0;
}

// These lead from a node to its device, however the task came by the descriptor.
static __always_inline bool binds_device(__u32 command)
{
	return command == VFIO_GROUP_SET_CONTAINER || command == VFIO_GROUP_GET_DEVICE_FD ||
	       command == VFIO_DEVICE_BIND_IOMMUFD;
}
