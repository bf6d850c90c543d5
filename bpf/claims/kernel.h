// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The kernel types that only claims need. CO-RE ignores what follows the three underscores.
#pragma once

#include "tasks/kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sock_common___claims {
	unsigned short skc_family;
	unsigned char skc_state;
};

struct sock___claims {
	struct sock_common___claims __sk_common;
	__u8 sk_kern_sock : 1;
	__u16 sk_type;
};

struct net_device___claims {
	int ifindex;
};

struct sk_buff___claims {
	struct net_device___claims *dev;
	struct sock___claims *sk;
	__be16 protocol;
	__u16 network_header;
	unsigned char *head;
};

struct cred___claims {
	kuid_t uid;
	kuid_t gid;
};

struct task_struct___claims {
	const struct cred___claims *cred;
	char comm[16];
};

#pragma clang attribute pop

#define LOOPBACK_INDEX 1
#define FAMILY_PACKET 17
#define TYPE_STREAM 1
#define TYPE_DATAGRAM 2
#define TYPE_RAW 3
#define TASK_OF_KERNEL 0x00200000 // PF_KTHREAD

static __always_inline bool is_kernels_own(struct sock___claims *sk)
{
	return BPF_CORE_READ_BITFIELD_PROBED(sk, sk_kern_sock);
}

// Reports whether the socket lets a program write its own headers.
static __always_inline bool is_raw(struct sock___claims *sk)
{
	// These two stand for a connection, and have only the common part.
	if (!sk || sk->__sk_common.skc_state == BPF_TCP_NEW_SYN_RECV || sk->__sk_common.skc_state == BPF_TCP_TIME_WAIT)
		return false;
	return (sk->sk_type == TYPE_RAW || sk->__sk_common.skc_family == FAMILY_PACKET) && !is_kernels_own(sk);
}
