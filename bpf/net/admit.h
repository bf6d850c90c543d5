// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Opens and ends flows as the policy says.
#pragma once

#include "flow.h"
#include "judge.h"

enum admission {
	DROPPED,
	REFUSED, // the packet is owed an answer
	ADMITTED,
	LET_BY, // without a flow
};

// Reports whether a stream that the sandbox would take up in the middle must be one that was cut:
// none that was opened since can have expired.
static __always_inline bool was_cut(const struct link *link)
{
	struct account *account = account_of(link->sandbox);

	return account && account->cut && bpf_ktime_get_ns() - account->cut < link->stream_idle;
}

// Judges a packet that belongs to no flow, and opens one unless it is refused.
__noinline int admit(const struct link *link, const struct standing *s, const struct packet *p, enum direction d,
		     int relayed)
{
	struct ruling *ruling = last_ruling();
	struct flow *fresh = draft_flow();
	__u32 leaf = LEAF;
	int opening;

	if (!link || !s || !p || !ruling || !fresh)
		return DROPPED;
	// Stragglers of a closed connection. The sandbox may take one up in the middle, as after long silence.
	if (p->flow.protocol == PROTO_TCP && (d == TO_SANDBOX ? relayed || !is_syn(p) : p->tcp.flags & TCP_RST))
		return DROPPED;
	ruling->name.len = 0;
	if (s->refusal)
		leaf = denial(s->refusal);
	else if (p->flow.protocol == PROTO_TCP && !is_syn(p) && was_cut(link))
		return REFUSED;
	else if (!relayed)
		leaf = judge_flow(s, &p->flow, d);
	// But an inspection needs the start of the stream.
	if (inspection_of(leaf) && !is_syn(p)) {
		leaf = egress_denial(s, REASON_UNREADABLE_NAME);
		if (!has_payload(p))
			return blocks(leaf) ? REFUSED : LET_BY;
	}
	if (!blocks(leaf)) {
		fresh->digest = s->digest;
		fresh->leaf = leaf;
		fresh->opener = d;
		fresh->inspection = fresh->inspecting = inspection_of(leaf);
		fresh->relayed = relayed;
		copy_name(&fresh->name, &ruling->name);
		opening = FLOW_NOT_OPENED;
		if (take_share(link->sandbox, d)) {
			opening = open_flow(link, &p->flow);
			if (opening != FLOW_OPENED)
				release_share(link->sandbox, d);
		}
		if (opening == FLOW_OPENED && !relayed)
			report_flow(s, &p->flow, d, leaf, CONNECTION_OPENED, &ruling->name);
		if (opening != FLOW_NOT_OPENED)
			return ADMITTED;
		leaf = denial(REASON_TOO_MANY_FLOWS);
	}
	report_flow(s, &p->flow, d, leaf, CONNECTION_REFUSED, &ruling->name);
	return REFUSED;
}

// Judges an open flow under new terms, and ends it if they block it.
__noinline int review(const struct standing *s, const struct packet *p)
{
	struct ruling *ruling = last_ruling();
	struct flow_key key;
	struct flow *flow;
	void *flows;
	__u32 leaf;

	if (!s || !p || !ruling)
		return DROPPED;
	key = p->flow;
	flow = find_flow(s->sandbox, &key, &flows);
	if (!flow)
		return ADMITTED; // it has just ended, so the packet starts afresh
	if (s->refusal) {
		leaf = denial(s->refusal);
		copy_name(&ruling->name, &flow->name);
	} else {
		leaf = judge_again(s, &key, flow, ruling);
	}
	if (blocks(leaf)) {
		report_flow(s, &key, flow->opener, leaf, CONNECTION_REFUSED, &ruling->name);
		close_flow(flows, &key, flow);
		return REFUSED;
	}
	if (leaf & LEAF_DENIED && !(flow->leaf & LEAF_DENIED))
		report_flow(s, &key, flow->opener, leaf, CONNECTION_OPENED, &ruling->name);
	if (flow->shown == SHOWN_NOTHING)
		copy_name(&flow->name, &ruling->name);
	flow->leaf = leaf;
	flow->digest = s->digest;
	return ADMITTED;
}
