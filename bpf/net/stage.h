// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// How network.c hands a packet to another program, which starts with an
// empty stack and returns the tc action.
#pragma once

#include <linux/pkt_cls.h>

#include "standing.h"

// Lets later programs and filters see the packet. TC_ACT_OK would end the chain.
#define ALLOW TC_ACT_UNSPEC

struct handoff {
	struct link_key link;
	struct standing standing;
	struct packet packet;
	__u32 resolver; // its place in the link, for DNS
	// For STAGE_JUDGE.
	__u8 direction;
	__u8 related; // the packet belongs to its flow without carrying the ports
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct handoff);
} handoff SEC(".maps");

// The kernel empties it unless it is pinned or open in user space.
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, STAGE_COUNT);
	__type(key, __u32);
	__type(value, __u32);
} stages SEC(".maps");

static __always_inline struct handoff *handed_off(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&handoff, &zero);
}

static __always_inline struct link *link_of(const struct handoff *h)
{
	struct link_key key = h->link;

	return find_link(&key);
}

// Returns only if the stage is not loaded, and then the packet is dropped.
static __always_inline int hand_off(struct __sk_buff *skb, enum stage stage, const struct link_key *link,
				    const struct standing *s, const struct packet *p, __u32 resolver)
{
	struct handoff *h = handed_off();

	if (h) {
		h->link = *link;
		h->standing = *s;
		h->packet = *p;
		h->resolver = resolver;
		bpf_tail_call(skb, &stages, stage);
	}
	return TC_ACT_SHOT;
}
