// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Matches packets to flows. Only a flow's first packet, and its first after a
// change of policy, consults the policy.
#pragma once

#include "express.h"
#include "flow.h"
#include "policy.h"
#include "related.h"

// What tracking makes of a packet.
enum tracking {
	TRACK_DROP,
	TRACK_PASS,
	TRACK_JUDGE,
	TRACK_INSPECT,
};

static __always_inline bool verdict_stands(const struct standing *s, const struct flow *flow)
{
	return !s->refusal && (s->digest == flow->digest || flow->relayed);
}

// Passes a packet that has no ports of its own, if the flow that it was matched to is open.
static __always_inline enum tracking track_related(struct __sk_buff *skb, struct link *link, struct standing *s,
						   struct packet *p, enum direction d)
{
	struct flow_key key = p->flow;
	void *flows;
	struct flow *flow = find_flow(link->sandbox, &key, &flows);

	// The verifier checks an argument that one direction has no use for, so the compiler must still pass it.
	barrier_var(skb);
	// An error about a relayed flow would go to the resolver, and one about an uninspected flow may carry anything.
	if (!flow || (d == FROM_SANDBOX && (flow->relayed || flow->inspecting)))
		return TRACK_DROP;
	if (!verdict_stands(s, flow) || (d == FROM_SANDBOX && !affords(skb, s, p)))
		return TRACK_JUDGE;
	count(flow, p, d, 1);
	return TRACK_PASS;
}

static __always_inline enum tracking track(struct __sk_buff *skb, struct link *link, struct standing *s,
					   struct packet *p, enum direction d)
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
	if (!flow || !verdict_stands(s, flow) || (d == FROM_SANDBOX && !affords(skb, s, p)))
		return TRACK_JUDGE;

	count(flow, p, d, skb->gso_segs);
	if (!flow->confirmed && d == flow->opener && (p->tcp.flags & (TCP_SYN | TCP_ACK)) == TCP_ACK)
		flow->confirmed = true;
	flow->deadline = s->tick + idle_limit(link, &key, flow);
	if (p->fragment == FIRST_FRAGMENT)
		remember_datagram(link, p, d);
	inspecting = flow->inspecting;
	if (p->flow.protocol == PROTO_TCP && ends_stream(flow, p, d)) {
		close_flow(flows, &key, flow);
		return inspecting && d == FROM_SANDBOX && has_payload(p) ? TRACK_DROP : TRACK_PASS;
	}
	if (p->flow.protocol == PROTO_TCP && p->tcp.flags & TCP_FIN)
		leave_lane(&key, flow);
	else if (p->flow.protocol == PROTO_TCP)
		open_lane(skb, link, &key, flow, s);
	return inspecting ? TRACK_INSPECT : TRACK_PASS;
}
