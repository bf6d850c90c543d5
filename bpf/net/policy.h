// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Judges a flow by a compiled policy.
#pragma once

#include "maps.h"
#include "packet.h"

static __always_inline __u32 denial(enum reason reason)
{
	return LEAF | LEAF_DENIED | reason << LEAF_REASON_SHIFT;
}

static __always_inline bool blocks(__u32 leaf)
{
	return (leaf & (LEAF_DENIED | LEAF_AUDITED)) == LEAF_DENIED;
}

static __always_inline __u64 digest_of(void *diagram)
{
	__u32 place = NODE_HEADER;
	struct node *header = bpf_map_lookup_elem(diagram, &place);

	return header ? header->edges[1] | (__u64)header->edges[2] << 32 : 0;
}

// Follows the highest count nibbles of bits, or fewer if they lead to a leaf.
static __always_inline __u32 descend(void *diagram, __u32 edge, __u32 bits, int count)
{
	for (int i = 0; i < count && !(edge & LEAF); i++, bits <<= 4) {
		__u32 place = edge;
		struct node *node = bpf_map_lookup_elem(diagram, &place);

		if (!node)
			return denial(REASON_NO_RULE);
		edge = node->edges[bits >> 28];
	}
	return edge;
}

// Returns the leaf for a flow that was opened in the given direction.
static __always_inline __u32 judge(void *diagram, const struct flow_key *flow, enum direction opener)
{
	__u32 root = (flow->ipv6 ? ROOT_IPV6 : 0) | (opener == TO_SANDBOX ? ROOT_INBOUND : 0);
	__u32 port = opener == TO_SANDBOX ? flow->local_port : flow->remote_port;
	__u32 transport = TRANSPORT_OTHER;
	__u32 edge;

	edge = descend(diagram, NODE_ROOT, root << 28, 1);
	for (int i = 0; i < (flow->ipv6 ? 4 : 1) && !(edge & LEAF); i++)
		edge = descend(diagram, edge, bpf_ntohl(flow->remote.words[i]), 8);

	if (flow->protocol == PROTO_TCP)
		transport = TRANSPORT_TCP;
	else if (flow->protocol == PROTO_UDP)
		transport = TRANSPORT_UDP;
	else if (is_icmp(flow))
		transport = TRANSPORT_ICMP;
	edge = descend(diagram, edge, transport << 28 | port << 12, 5);
	return edge & LEAF ? edge : denial(REASON_NO_RULE);
}
