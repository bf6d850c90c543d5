// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The life of a flow. Each has a timer, so flows expire and are reported with no process running.
#pragma once

#include "inspect_state.h"
#include "lane.h"
#include "maps.h"
#include "packet.h"
#include "report_named.h"

#define CLOCK_MONOTONIC 1
// For flows that nothing has answered, unfinished handshakes, echoes, DNS queries and openings under inspection.
#define BRIEF_IDLE (30 * NS_PER_SECOND)

static __always_inline struct flow *find_flow(__u32 sandbox, const struct flow_key *key, void **flows)
{
	*flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	return *flows ? bpf_map_lookup_elem(*flows, key) : NULL;
}

// The end of a flow has no verdict, so that each one is counted once.
static __always_inline void send_end(struct named_record *r, const struct flow *flow)
{
	r->record.traffic = flow->traffic;
	r->record.state = CONNECTION_CLOSED;
	r->record.inbound = flow->opener == TO_SANDBOX;
	send_named(r);
}

static __noinline __attribute__((unused)) void report_end(const struct flow_key *key, const struct flow *flow)
{
	struct named_record *r = start_named(flow->sandbox, key, &flow->name);

	if (r)
		send_end(r, flow);
}

static __always_inline void report_flow(const struct standing *s, const struct flow_key *key, enum direction opener,
					__u32 leaf, enum connection_state state, const struct name *name)
{
	struct named_record *r = start_named(s->sandbox, key, name);

	if (!r)
		return;
	r->record.state = state;
	r->record.inbound = opener == TO_SANDBOX;
	set_verdict(&r->record.header, s, leaf);
	send_named(r);
}

static __always_inline void release_share(__u32 sandbox, enum direction opener)
{
	struct inbound_share *share = opener == TO_SANDBOX ? bpf_map_lookup_elem(&inbound_shares, &sandbox) : NULL;

	if (share)
		__sync_fetch_and_add(&share->left, 1);
}

static __always_inline bool take_share(__u32 sandbox, enum direction opener)
{
	struct inbound_share *share;

	if (opener != TO_SANDBOX)
		return true;
	share = bpf_map_lookup_elem(&inbound_shares, &sandbox);
	if (!share)
		return false;
	if (__sync_fetch_and_add(&share->left, -1) > 0)
		return true;
	__sync_fetch_and_add(&share->left, 1);
	return false;
}

// A packet in each direction and the timer can all end a flow at once.
static __always_inline bool claim_end(struct flow *flow)
{
	return !__sync_lock_test_and_set(&flow->closed, 1);
}

// Gives back what a flow held. The caller has claimed its end.
static __always_inline void forget_flow(void *flows, const struct flow_key *key, const struct flow *flow)
{
	release_share(flow->sandbox, flow->opener);
	if (flow->inspecting)
		discard_opening(flow->sandbox, key);
	bpf_map_delete_elem(flows, key);
}

static __always_inline void close_flow(void *flows, const struct flow_key *key, struct flow *flow)
{
	if (!claim_end(flow))
		return;
	leave_lane(key, flow);
	if (!flow->relayed)
		report_end(key, flow);
	forget_flow(flows, key, flow);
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
		return !flow->confirmed || holds_opening(&flow->progress) ? brief_idle(link) : link->stream_idle;
	return key->remote_port == DNS_PORT ? brief_idle(link) : link->datagram_idle;
}

// A flow is too big for the stack, and a per-processor map can't hold a timer, so this has only its size.
struct flow_draft {
	__u64 words[sizeof(struct flow) / sizeof(__u64)];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct flow_draft);
} flow_drafts SEC(".maps");

// Returns the flow that open_flow adds next. The fields that are never set in it stay zero.
static __always_inline struct flow *draft_flow(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&flow_drafts, &zero);
}

enum flow_opening {
	FLOW_NOT_OPENED, // the sandbox has used its quota
	FLOW_OPENED,
	FLOW_OPENED_ELSEWHERE, // by another processor
};

static __always_inline enum flow_opening open_flow(const struct link *link, const struct flow_key *wanted)
{
	__u32 sandbox = link->sandbox;
	struct flow_key key = *wanted;
	void *flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	struct flow *flow = draft_flow();
	long failed;

	if (!flows || !flow)
		return FLOW_NOT_OPENED;
	flow->deadline = bpf_ktime_get_ns() + brief_idle(link);
	flow->sandbox = sandbox;
	failed = bpf_map_update_elem(flows, &key, flow, BPF_NOEXIST);
	flow = bpf_map_lookup_elem(flows, &key);
	if (!flow)
		return FLOW_NOT_OPENED;
	if (failed)
		return FLOW_OPENED_ELSEWHERE;
	if (bpf_timer_init(&flow->timer, flows, CLOCK_MONOTONIC) || bpf_timer_set_callback(&flow->timer, expire_flow) ||
	    bpf_timer_start(&flow->timer, brief_idle(link), 0)) {
		bpf_map_delete_elem(flows, &key);
		return FLOW_NOT_OPENED;
	}
	return FLOW_OPENED;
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
