// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Matches packets to flows. Only a flow's first packet, and its first after a
// change of policy, consults the policy.
#pragma once

#include "admit.h"
#include "flow.h"
#include "related.h"

// What tracking makes of a packet.
enum tracking {
	TRACK_DROP,
	TRACK_PASS,
	TRACK_REFUSE, // it is owed an answer
	TRACK_INSPECT,
};

static __always_inline struct flow *find_flow(__u32 sandbox, const struct flow_key *key, void **flows)
{
	*flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	return *flows ? bpf_map_lookup_elem(*flows, key) : NULL;
}

// Judges a packet that belongs to no flow, and opens one unless it is refused.
__noinline int admit(const struct link *link, const struct packet *p, enum direction d, int relayed)
{
	struct ruling *ruling = last_ruling();
	struct flow *fresh = draft_flow();
	__u32 leaf = LEAF;
	int opening;

	if (!link || !p || !ruling || !fresh)
		return TRACK_DROP;
	// Stragglers of a closed connection. The sandbox may take one up in the middle, as after long silence.
	if (p->flow.protocol == PROTO_TCP && (d == TO_SANDBOX ? relayed || !is_syn(p) : p->tcp.flags & TCP_RST))
		return TRACK_DROP;
	ruling->name.len = 0;
	if (!relayed)
		leaf = judge_flow(link->sandbox, &p->flow, d);
	// But an inspection needs the start of the stream.
	if (inspection_of(leaf) && !is_syn(p)) {
		leaf = egress_denial(link->sandbox, REASON_UNREADABLE_NAME);
		if (!has_payload(p))
			return blocks(leaf) ? TRACK_REFUSE : TRACK_PASS;
	}
	if (!blocks(leaf)) {
		fresh->digest = ruling->digest;
		fresh->leaf = leaf;
		fresh->opener = d;
		fresh->inspection = fresh->inspecting = inspection_of(leaf);
		fresh->relayed = relayed;
		copy_name(&fresh->name, &ruling->name);
		opening = open_flow(link, &p->flow);
		if (opening == FLOW_OPENED && !relayed)
			report_flow(link->sandbox, &p->flow, d, leaf, CONNECTION_OPENED, &ruling->name);
		if (opening != FLOW_NOT_OPENED)
			return TRACK_PASS;
		leaf = denial(REASON_TOO_MANY_FLOWS);
	}
	report_flow(link->sandbox, &p->flow, d, leaf, CONNECTION_REFUSED, &ruling->name);
	return TRACK_REFUSE;
}

// Judges an open flow under a new policy, and ends it if that blocks it.
__noinline int survives(__u32 sandbox, const struct packet *p)
{
	struct ruling *ruling = last_ruling();
	struct flow_key key;
	struct flow *flow;
	void *flows;
	__u32 leaf;

	if (!p || !ruling)
		return false;
	key = p->flow;
	flow = find_flow(sandbox, &key, &flows);
	if (!flow)
		return false;
	leaf = judge_again(&key, flow, ruling);
	if (blocks(leaf)) {
		report_flow(sandbox, &key, flow->opener, leaf, CONNECTION_REFUSED, &ruling->name);
		close_flow(flows, &key, flow);
		return false;
	}
	if (leaf & LEAF_DENIED && !(flow->leaf & LEAF_DENIED))
		report_flow(sandbox, &key, flow->opener, leaf, CONNECTION_OPENED, &ruling->name);
	if (flow->shown == SHOWN_NOTHING)
		copy_name(&flow->name, &ruling->name);
	flow->leaf = leaf;
	flow->digest = ruling->digest;
	return true;
}

static __always_inline bool still_allowed(const struct flow *flow, const struct packet *p)
{
	__u32 sandbox = flow->sandbox;
	void *diagram = bpf_map_lookup_elem(&diagrams, &sandbox);

	return diagram && (digest_of(diagram) == flow->digest || flow->relayed || survives(sandbox, p));
}

// Passes a packet that has no ports of its own, if the flow that it was matched to is open.
static __always_inline enum tracking track_related(struct link *link, struct packet *p, enum direction d)
{
	struct flow_key key = p->flow;
	void *flows;
	struct flow *flow = find_flow(link->sandbox, &key, &flows);

	// An error about a relayed flow would go to the resolver, and one about an uninspected flow may carry anything.
	if (!flow || !still_allowed(flow, p) || (d == FROM_SANDBOX && (flow->relayed || flow->inspecting)))
		return TRACK_DROP;
	count(flow, p, d, 1);
	return TRACK_PASS;
}

static __always_inline enum tracking track(struct __sk_buff *skb, struct link *link, struct packet *p, enum direction d,
					   int relayed)
{
	struct flow_key key = p->flow;
	void *flows;
	struct flow *flow = find_flow(link->sandbox, &key, &flows);
	bool inspecting;

	if (!flows)
		return TRACK_DROP;
	// A new connection may reuse the ports of one whose close went unfinished. It never inherits an inspection's
	// verdict.
	if (flow && is_syn(p) &&
	    (flow->fin_sent[FROM_SANDBOX] || flow->fin_sent[TO_SANDBOX] || flow->inspecting != flow->inspection)) {
		close_flow(flows, &key, flow);
		flow = NULL;
	}
	if (!flow) {
		enum tracking admitted = admit(link, p, d, relayed);

		if (admitted != TRACK_PASS)
			return admitted;
		flow = bpf_map_lookup_elem(flows, &key);
		if (!flow)
			return is_syn(p) ? TRACK_DROP : TRACK_PASS;
	} else if (!still_allowed(flow, p)) {
		return TRACK_REFUSE;
	}

	count(flow, p, d, skb->gso_segs);
	flow->deadline = bpf_ktime_get_ns() + idle_limit(link, &key, flow);
	if (p->fragment == FIRST_FRAGMENT)
		remember_datagram(link, p, d);
	inspecting = flow->inspecting;
	if (p->flow.protocol == PROTO_TCP && ends_stream(flow, p, d)) {
		close_flow(flows, &key, flow);
		return inspecting && d == FROM_SANDBOX && has_payload(p) ? TRACK_DROP : TRACK_PASS;
	}
	return inspecting ? TRACK_INSPECT : TRACK_PASS;
}
