// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The few kernel types and constants that the task programs use. CO-RE finds the fields' real offsets.
#pragma once

#include <linux/types.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	int counter;
} atomic_t;

typedef struct {
	__u32 val;
} kuid_t;

typedef struct {
	__u32 val;
} kgid_t;

struct list_head {
	struct list_head *next;
};

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct hlist_bl_node {
	struct hlist_bl_node **pprev;
};

struct timespec64 {
	__s64 tv_sec;
};

struct qstr {
	__u32 len;
	const unsigned char *name;
};

struct seqcount {
	unsigned int sequence;
};

struct seqcount_spinlock {
	struct seqcount seqcount;
};

struct super_block {
	unsigned long s_magic;
	int s_stack_depth;
	__u32 s_dev;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	__u32 i_rdev;
	__u32 i_generation;
	struct super_block *i_sb;
};

struct dentry {
	struct seqcount_spinlock d_seq;
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
	struct super_block *mnt_sb;
	int mnt_flags;
};

// Anonymous namespaces, which hold detached trees, have no sequence number; newer kernels have a flag.
struct mnt_namespace {
	__u64 seq;
	bool is_anon;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct list_head mnt_share;
	struct mnt_namespace *mnt_ns;
};

struct nsproxy {
	struct mnt_namespace *mnt_ns;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
	unsigned int f_mode;
	void *private_data;
};

struct backing_file {
	struct path user_path;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct fs_struct {
	struct path root;
	struct path pwd;
};

struct iattr {
	unsigned int ia_valid;
};

struct mm_struct {
	unsigned long arg_start;
	unsigned long arg_end;
	struct file *exe_file;
};

struct vm_area_struct {
	struct file *vm_file;
};

struct linux_binprm {
	struct file *file;
};

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct hlist_head tasks[1];
	struct upid numbers[1];
};

struct proc_inode {
	struct pid *pid;
	struct inode vfs_inode;
};

struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned int flags;
};

struct cred {
	kuid_t uid;
	kgid_t gid;
	kuid_t euid;
};

struct thread_info {
	unsigned long flags;
	__u32 status;
};

struct kernfs_node {
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int flags;
	int tgid;
	__u64 self_exec_id;
	struct css_set *cgroups;
	struct mm_struct *mm;
	int exit_code;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct hlist_node pid_links[1];
	__u64 start_time;
	const struct cred *real_cred;
	const struct cred *cred;
	char comm[16];
	struct fs_struct *fs;
	struct files_struct *files;
	struct nsproxy *nsproxy;
	struct signal_struct *signal;
};

struct hw_perf_event {
	struct task_struct *target;
};

struct perf_event {
	struct hw_perf_event hw;
	struct perf_event *parent;
};

struct sock_common {
	unsigned short skc_family;
	__u16 skc_num;
};

struct sock {
	struct sock_common __sk_common;
	kuid_t sk_uid;
	struct pid *sk_peer_pid;
};

struct socket {
	struct file *file;
	struct sock *sk;
};

struct msghdr {
	void *msg_name;
	int msg_namelen;
};

struct net {
	struct list_head dev_base_head;
};

struct rtnl_link_ops {
	const char *kind;
};

struct net_device {
	char name[16];
	struct list_head dev_list;
	unsigned int flags;
	const struct rtnl_link_ops *rtnl_link_ops;
};

struct iommu_group {
	int id;
};

struct device_private {
	struct device *device;
};

struct device {
	struct device_private *p;
	struct iommu_group *iommu_group;
};

struct unix_sock {
	struct path path;
};

struct pt_regs {
#ifdef __TARGET_ARCH_x86
	unsigned long bx, cx, dx, si, di, bp, r8, r9, r10, orig_ax;
#else
	__u64 regs[31];
	__u64 orig_x0;
	__s32 syscallno;
#endif
};

#pragma clang attribute pop

#define S_IFMT 0170000
#define S_IFLNK 0120000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFCHR 0020000

#define O_TRUNC 01000
#define OPEN_FOR_EXEC 0x20 // __FMODE_EXEC, which the kernel puts in f_flags
#define FMODE_READ 0x1
#define FMODE_WRITE 0x2
#define FMODE_PATH 0x4000
#define FMODE_CREATED 0x100000

#define MNT_INTERNAL 0x4000
#define MNT_NS_INTERNAL ((__u64)(-EINVAL))

#define SIGKILL 9
#define PF_IO_WORKER 0x10

// Set by the loader if the kernel has bpf_rdonly_cast (6.2).
const volatile bool direct_loads;

extern void *bpf_rdonly_cast(const void *object, __u32 btf_id) __ksym __weak;

#define cast(type, address) ((struct type *)bpf_rdonly_cast((void *)(address), bpf_core_type_id_kernel(struct type)))

// Reads a field of the kernel struct at address, as a number: with a plain load where the verifier can be told the
// address's type, and with a helper call otherwise. Either gives 0 for a bad address.
#define peek(type, address, field)                                                                       \
	({                                                                                               \
		struct type *object_ = (struct type *)(address);                                         \
		direct_loads ? (__u64)cast(type, object_)->field : (__u64)BPF_CORE_READ(object_, field); \
	})

// Reads eight bytes. Any struct that starts with such a number would serve.
#define peek_word(address) peek(timespec64, address, tv_sec)

#define field_offset(type, field) __builtin_preserve_field_info(((struct type *)0)->field, BPF_FIELD_BYTE_OFFSET)

static __always_inline __u64 mount_of(__u64 vfsmount)
{
	return vfsmount - field_offset(mount, mnt);
}

static __always_inline __u32 type_of(__u64 dentry)
{
	return peek(inode, peek(dentry, dentry, d_inode), i_mode) & S_IFMT;
}

// Pipes, memfds and their like sit on mounts of the kernel's own, and have no path whatever their names say.
static __always_inline bool is_pathless(__u64 vfsmount)
{
	return peek(vfsmount, vfsmount, mnt_flags) & MNT_INTERNAL;
}

// Overlayfs reaches its layers through private mounts, after the access was judged by its name in the overlay.
static __always_inline bool is_layer(__u64 vfsmount)
{
	return peek(mount, mount_of(vfsmount), mnt_ns) == MNT_NS_INTERNAL && !is_pathless(vfsmount);
}
