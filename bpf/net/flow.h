// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The life of a flow. Each has a timer, so flows expire and are reported with no process running.
#pragma once

#include "maps.h"
#include "packet.h"
#include "report.h"

#define CLOCK_MONOTONIC 1
#define NS_PER_SECOND 1000000000ULL
// For flows that nothing has answered, echoes and DNS queries.
#define BRIEF_IDLE (30 * NS_PER_SECOND)

static __always_inline void close_flow(void *flows, const struct flow_key *key, struct flow *flow)
{
	// A packet in each direction and the timer can all get here at once.
	if (__sync_lock_test_and_set(&flow->closed, 1))
		return;
	report_end(key, flow);
	bpf_map_delete_elem(flows, key);
}

// Packets only move the deadline, which is much cheaper than moving the timer.
static int expire_flow(void *flows, struct flow_key *key, struct flow *flow)
{
	__s64 left = flow->deadline - bpf_ktime_get_ns();

	if (left <= 0 || bpf_timer_start(&flow->timer, left, 0))
		close_flow(flows, key, flow);
	return 0;
}

static __always_inline __u64 brief_idle(const struct link *link)
{
	return link->datagram_idle < BRIEF_IDLE ? link->datagram_idle : BRIEF_IDLE;
}

static __always_inline __u64 idle_limit(const struct link *link, const struct flow_key *key, const struct flow *flow)
{
	if (!flow->traffic.packets[FROM_SANDBOX] || !flow->traffic.packets[TO_SANDBOX] || is_icmp(key))
		return brief_idle(link);
	if (key->protocol == PROTO_TCP)
		return link->stream_idle;
	return key->remote_port == DNS_PORT ? brief_idle(link) : link->datagram_idle;
}

// Adds a flow and reports it. Returns NULL if the sandbox has used its quota.
static __always_inline struct flow *open_flow(void *flows, const struct flow_key *key, const struct link *link,
					      const struct packet *p, enum direction opener, __u32 leaf, __u64 digest)
{
	struct flow fresh = {
		.deadline = bpf_ktime_get_ns() + brief_idle(link),
		.digest = digest,
		.sandbox = link->sandbox,
		.leaf = leaf,
		.opener = opener,
	};
	long failed = bpf_map_update_elem(flows, key, &fresh, BPF_NOEXIST);
	struct flow *flow = bpf_map_lookup_elem(flows, key);

	// Another processor may have added the same flow.
	if (failed || !flow)
		return flow;
	if (bpf_timer_init(&flow->timer, flows, CLOCK_MONOTONIC) || bpf_timer_set_callback(&flow->timer, expire_flow) ||
	    bpf_timer_start(&flow->timer, brief_idle(link), 0)) {
		bpf_map_delete_elem(flows, key);
		return NULL;
	}
	report_verdict(link->sandbox, p, opener, leaf, CONNECTION_OPENED);
	return flow;
}

static __always_inline void count(struct flow *flow, const struct packet *p, enum direction d, __u32 segments)
{
	__sync_fetch_and_add(&flow->traffic.bytes[d], p->len);
	__sync_fetch_and_add(&flow->traffic.packets[d], segments ?: 1);
}

// Follows a TCP flow's close, and reports whether this segment is its last.
static __always_inline bool ends_stream(struct flow *flow, const struct packet *p, enum direction d)
{
	if (p->tcp.flags & TCP_RST)
		return true;
	if (p->tcp.flags & TCP_FIN) {
		flow->fin_next[d] = tcp_next(p);
		flow->fin_sent[d] = true;
	}
	if (p->tcp.flags & TCP_ACK && flow->fin_sent[!d] && bpf_ntohl(p->tcp.acknowledged) == flow->fin_next[!d])
		flow->fin_acknowledged[!d] = true;
	return flow->fin_acknowledged[FROM_SANDBOX] && flow->fin_acknowledged[TO_SANDBOX];
}
