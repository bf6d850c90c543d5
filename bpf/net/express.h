// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Opens lanes, and passes the segments that fit one.
#pragma once

#include "flow.h"
#include "screen.h"

// Shorter flows gain less than a lane costs.
#define LANE_AFTER_PACKETS 32

// Opens the lane of a flow whose segment has just passed.
static __always_inline void open_lane(struct __sk_buff *skb, const struct link *link, const struct flow_key *key,
				      struct flow *flow, const struct standing *s)
{
	const struct traffic *t = &flow->traffic;
	struct lane *lane;
	__u64 tick = s->tick, seen, cookie;
	void *flows;

	if (!t->packets[FROM_SANDBOX] || !t->packets[TO_SANDBOX] ||
	    t->packets[FROM_SANDBOX] + t->packets[TO_SANDBOX] < LANE_AFTER_PACKETS || !flow->confirmed ||
	    flow->inspecting || flow->relayed || flow->fin_sent[FROM_SANDBOX] || flow->fin_sent[TO_SANDBOX])
		return;
	lane = lane_for(key);
	if (!lane)
		return;
	seen = *(volatile __u64 *)&lane->tick;
	if (seen >= tick)
		return;
	cookie = namespace_cookie(skb);
	if (flow->had_lane && lane->link.namespace_cookie == cookie && lane->link.index == skb->ifindex &&
	    lane->sides[FROM_SANDBOX].sandbox == flow->sandbox && same_flow(&lane->flow, key)) {
		settle_lane(lane, flow);
		lane->sides[FROM_SANDBOX].metered = s->metered;
		__sync_val_compare_and_swap(&lane->tick, seen, tick);
		return;
	}
	if (tick - seen < LANE_REST || __sync_val_compare_and_swap(&lane->tick, seen, LANE_BUSY) != seen)
		return;
	settle_lane(lane, find_flow(lane->sides[FROM_SANDBOX].sandbox, &lane->flow, &flows));
	lane->link.namespace_cookie = cookie;
	lane->link.index = skb->ifindex;
	lane->flow = *key;
	lane->sides[FROM_SANDBOX].sandbox = flow->sandbox;
	__builtin_memcpy(lane->sides[FROM_SANDBOX].mac, link->mac, sizeof(link->mac));
	lane->sides[FROM_SANDBOX].metered = s->metered;
	flow->had_lane = true;
	__sync_lock_test_and_set(&lane->tick, tick);
}

// Reports whether a frame is a plain segment of a flow whose lane is open, and then counts it. It must accept
// nothing that screening would drop.
static __always_inline bool express(struct __sk_buff *skb, enum direction d)
{
	void *end = (void *)(long)skb->data_end;
	struct ethernet *ethernet = (void *)(long)skb->data;
	struct packet p = {};
	struct lane *lane;
	struct tcp *tcp;

	if ((void *)(ethernet + 1) > end)
		return false;
	if (ethernet->type == bpf_htons(ETH_IPV4)) {
		struct ipv4 *ip = (void *)(ethernet + 1);

		tcp = (void *)(ip + 1);
		if ((void *)(tcp + 1) > end || ip->version_len != IPV4_PLAIN || ip->protocol != PROTO_TCP ||
		    ip->fragment & bpf_htons(IPV4_OFFSET | IPV4_MORE_FRAGMENTS))
			return false;
		source_of(&p, d)->words[0] = ip->source;
		destination_of(&p, d)->words[0] = ip->destination;
		p.len = bpf_ntohs(ip->len);
		p.transport = ETH_LEN + sizeof(*ip);
	} else if (ethernet->type == bpf_htons(ETH_IPV6)) {
		struct ipv6 *ip = (void *)(ethernet + 1);

		tcp = (void *)(ip + 1);
		if ((void *)(tcp + 1) > end || ip->version >> 4 != 6 || ip->protocol != PROTO_TCP)
			return false;
		*source_of(&p, d) = ip->source;
		*destination_of(&p, d) = ip->destination;
		p.flow.ipv6 = true;
		p.len = sizeof(*ip) + bpf_ntohs(ip->payload_len);
		p.transport = ETH_LEN + sizeof(*ip);
	} else {
		return false;
	}
	p.tcp.words = tcp->words;
	if ((tcp->flags & (TCP_FIN | TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK || tcp_header_len(&p) < sizeof(*tcp) ||
	    p.transport + tcp_header_len(&p) > ETH_LEN + p.len || ETH_LEN + p.len > skb->len || skb->vlan_present)
		return false;
	p.flow.protocol = PROTO_TCP;
	p.flow.local_port = bpf_ntohs(d == FROM_SANDBOX ? tcp->source : tcp->destination);
	p.flow.remote_port = bpf_ntohs(d == FROM_SANDBOX ? tcp->destination : tcp->source);

	lane = lane_for(&p.flow);
	if (!lane || *(volatile __u64 *)&lane->tick != bpf_ktime_get_coarse_ns() || !same_flow(&lane->flow, &p.flow) ||
	    lane->link.index != skb->ifindex || lane->link.namespace_cookie != namespace_cookie(skb))
		return false;
	if (d == FROM_SANDBOX &&
	    (lane->sides[d].metered || !same_mac(lane->sides[d].mac, ethernet->source) || !offloads_are_safe(skb, &p)))
		return false;
	__sync_fetch_and_add(&lane->sides[d].carried, (__u64)(skb->gso_segs ?: 1) << LANE_BYTES_BITS | p.len);
	return true;
}
