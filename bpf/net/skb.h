// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What tc's view of a packet leaves out, read from the kernel's own.
#pragma once

#include "../events.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct net {
	__u64 net_cookie;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	possible_net_t nd_net;
};

struct sk_buff {
	struct net_device *dev;
	__u8 ip_summed : 2;
	__u16 csum_start;
	__u16 csum_offset;
	unsigned char *head;
	unsigned char *data;
};
#pragma clang attribute pop

#define CHECKSUM_PARTIAL 3

// Missing before Linux 6.2, where a helper must read the kernel's memory.
extern void *bpf_cast_to_kern_ctx(void *context) __ksym __weak;

// Set by the loader if the kernel has that function.
const volatile bool direct_loads;

static __always_inline struct sk_buff *kernel_skb(struct __sk_buff *skb)
{
	return direct_loads ? bpf_cast_to_kern_ctx(skb) : (struct sk_buff *)skb;
}

// No helper gives this to tc. A failed read gives 0, which no namespace has.
static __always_inline __u64 namespace_cookie(struct __sk_buff *skb)
{
	struct sk_buff *k = kernel_skb(skb);

	return direct_loads ? k->dev->nd_net.net->net_cookie : BPF_CORE_READ(k, dev, nd_net.net, net_cookie);
}

// Reports whether a checksum is still to be written into the packet, after it has been judged.
static __always_inline bool checksum_pending(struct __sk_buff *skb)
{
	struct sk_buff *k = kernel_skb(skb);

	return (direct_loads ? BPF_CORE_READ_BITFIELD(k, ip_summed) : BPF_CORE_READ_BITFIELD_PROBED(k, ip_summed)) ==
	       CHECKSUM_PARTIAL;
}

// Reports whether a pending checksum covers the frame from start on, and goes in the given field after that.
static __always_inline bool checksum_goes_to(struct __sk_buff *skb, __u32 start, __u32 field)
{
	struct sk_buff *k = kernel_skb(skb);

	if (direct_loads)
		return k->csum_start == k->data - k->head + start && k->csum_offset == field;
	return BPF_CORE_READ(k, csum_start) == BPF_CORE_READ(k, data) - BPF_CORE_READ(k, head) + start &&
	       BPF_CORE_READ(k, csum_offset) == field;
}
