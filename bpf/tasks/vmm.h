// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What a confined VMM may do with sockets, links and terminals. Its files are its table's matter.
#pragma once

#include "arch.h"
#include "report.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define AF_NETLINK 16
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define NETLINK_ROUTE 0

#define TIOCGPTPEER 0x5441
#define TUNSETIFF 0x400454ca
#define SIOCSIFFLAGS 0x8914
#define SIOCSIFADDR 0x8916
#define SIOCSIFNETMASK 0x891c
#define SIOCSIFMTU 0x8922
#define SIOCSIFHWADDR 0x8924
#define IFF_UP 0x1
#define MAX_LINKS (1 << 20)

static __always_inline bool is_vmm(const struct member *member)
{
	struct sandbox *sandbox = member ? sandbox_of(member->sandbox) : NULL;

	return sandbox && sandbox->vmm;
}

static __always_inline int refuse_vmm_network(void)
{
	return is_vmm(current_member()) ? conclude(OP_NETWORK, DENIED) : 0;
}

// The command of the ioctl that the current task is in, or 0. A worker thread has the registers of the task that
// started it, which says nothing of its own work.
static __always_inline __u32 current_ioctl(void)
{
	struct syscall call;

	if (bpf_get_current_task_btf()->flags & PF_IO_WORKER)
		return 0;
	read_syscall(&call);
	return !call.compat && call.number == NR_IOCTL ? call.args[1] : 0;
}

// This ioctl opens the other end of a pseudo-terminal that the caller holds, as a VMM's console does.
static __always_inline bool opens_own_terminal(const struct inode *inode)
{
	return inode->i_sb->s_magic == DEVPTS_SUPER_MAGIC && current_ioctl() == TIOCGPTPEER;
}

// A VMM makes IP and routing sockets to ask about links. Other protocols have ways to connect that pass no hook.
static __always_inline bool suits_vmm(int family, int type, int protocol)
{
	if (family == AF_INET || family == AF_INET6)
		return (type == SOCK_STREAM || type == SOCK_DGRAM) &&
		       (!protocol || protocol == IPPROTO_TCP || protocol == IPPROTO_UDP);
	return family == AF_UNIX || (family == AF_NETLINK && protocol == NETLINK_ROUTE);
}

// Judges binding, connecting or sending to an address. A Unix socket's path is judged as a file, and a change by
// netlink by its capability. A socket with no file is the kernel's own, as a network file system's is.
static __always_inline int use_address(struct socket *socket, __u64 address, int len)
{
	__u16 family = peek(sock, peek(socket, socket, sk), __sk_common.skc_family);
	char first = 0;

	if (family == AF_NETLINK || !peek(socket, socket, file))
		return 0;
	if (family == AF_UNIX && len > (int)sizeof(family))
		bpf_probe_read_kernel(&first, sizeof(first), (void *)address + sizeof(family));
	return first ? 0 : refuse_vmm_network();
}

SEC("lsm/socket_connect")
int socket_connect(__u64 *ctx)
{
	return use_address(arg(struct socket *, 0), nullable_arg(ctx, 1), ctx[2]);
}

SEC("lsm/socket_sendmsg")
int socket_sendmsg(__u64 *ctx)
{
	struct msghdr *message = arg(struct msghdr *, 1);
	int len = message->msg_namelen;
	__u64 address;

	if (!len || !(address = (__u64)BPF_CORE_READ(message, msg_name)))
		return 0;
	return use_address(arg(struct socket *, 0), address, len);
}

// Listening on a socket that has no port would bind it to one.
SEC("lsm/socket_listen")
int socket_listen(__u64 *ctx)
{
	struct sock *socket = arg(struct socket *, 0)->sk;

	if (!socket || socket->__sk_common.skc_family == AF_UNIX || socket->__sk_common.skc_num)
		return 0;
	return refuse_vmm_network();
}

// A search of a network namespace for a link. It ends with place at the link's list entry, or at head.
struct link_search {
	__u64 head;
	__u64 place;
	char name[16];
};

static __always_inline struct net_device *link_at(__u64 place)
{
	return (struct net_device *)(place - field_offset(net_device, dev_list));
}

// Steps to the next link, and reports whether that ends the search.
__noinline int next_link(struct link_search *search)
{
	__u64 name[2] = {}, place;

	if (!search)
		return true;
	// A field of search that was named inside these macros would be looked for in the kernel's types.
	place = search->place;
	place = search->place = (__u64)BPF_CORE_READ((struct list_head *)place, next) ?: search->head;
	bpf_core_read_str(name, sizeof(name), &link_at(place)->name);
	return search->place == search->head ||
	       (name[0] == ((__u64 *)search->name)[0] && name[1] == ((__u64 *)search->name)[1]);
}

static long link_step(__u32 step, struct link_search *search)
{
	int found = next_link(search);

	// The compiler knows that this is 0 or 1, and the verifier doesn't.
	barrier_var(found);
	return found & 1;
}

// Notes whether a VMM's ioctl sets up a tap: one that is still down, or any tap's MTU. The capability check that comes
// next can't see the link's name, except in memory that another thread could change. Without a note, it refuses.
static __always_inline int note_link(__u64 *ctx)
{
	struct member *member = live_member(bpf_get_current_task());
	struct link_search search = {};
	struct net_device *link;
	__u32 command = ctx[1];
	char kind[8] = {};

	if (!member || !is_vmm(member))
		return 0;
	__sync_fetch_and_and(&member->flags, ~MEMBER_SETS_UP_TAP);
	if (command != SIOCSIFADDR && command != SIOCSIFNETMASK && command != SIOCSIFHWADDR && command != SIOCSIFMTU &&
	    command != SIOCSIFFLAGS)
		return 0;
	search.place = search.head = nullable_arg(ctx, 0) + field_offset(net, dev_base_head);
	bpf_probe_read_kernel_str(search.name, sizeof(search.name), (void *)nullable_arg(ctx, 2));
	bpf_loop(MAX_LINKS, link_step, &search, 0);
	if (search.place == search.head)
		return 0;
	link = link_at(search.place);
	bpf_probe_read_kernel_str(kind, sizeof(kind), BPF_CORE_READ(link, rtnl_link_ops, kind));
	if (!bpf_strncmp(kind, sizeof(kind), "tun") &&
	    (command == SIOCSIFMTU || !(BPF_CORE_READ(link, flags) & IFF_UP)))
		__sync_fetch_and_or(&member->flags, MEMBER_SETS_UP_TAP);
	return 0;
}

SEC("fentry/dev_ioctl")
int dev_ioctl(__u64 *ctx)
{
	return note_link(ctx);
}

SEC("fentry/devinet_ioctl")
int devinet_ioctl(__u64 *ctx)
{
	return note_link(ctx);
}

// A VMM's CAP_NET_ADMIN serves to make a tap, attach to one and set it up, as booting and hot-plug do.
static __always_inline int administer_network(void)
{
	struct member *member = current_member();
	bool noted;
	__u32 command;

	if (!member || !is_vmm(member))
		return 0;
	noted = __sync_fetch_and_and(&member->flags, ~MEMBER_SETS_UP_TAP) & MEMBER_SETS_UP_TAP;
	command = current_ioctl();
	return command == TUNSETIFF || (command && noted) ? 0 : conclude(OP_NETWORK, DENIED);
}
