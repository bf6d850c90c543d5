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

// Judges a packet that belongs to no flow, and opens one unless it is refused.
__noinline int admit(const struct link *link, const struct packet *p, enum direction d, int relayed)
{
	struct ruling *ruling = last_ruling();
	struct flow *fresh = draft_flow();
	__u32 leaf = LEAF;
	int opening;

	if (!link || !p || !ruling || !fresh)
		return DROPPED;
	// Stragglers of a closed connection. The sandbox may take one up in the middle, as after long silence.
	if (p->flow.protocol == PROTO_TCP && (d == TO_SANDBOX ? relayed || !is_syn(p) : p->tcp.flags & TCP_RST))
		return DROPPED;
	ruling->name.len = 0;
	if (!relayed)
		leaf = judge_flow(link->sandbox, &p->flow, d);
	// But an inspection needs the start of the stream.
	if (inspection_of(leaf) && !is_syn(p)) {
		leaf = egress_denial(link->sandbox, REASON_UNREADABLE_NAME);
		if (!has_payload(p))
			return blocks(leaf) ? REFUSED : LET_BY;
	}
	if (!blocks(leaf)) {
		fresh->digest = ruling->digest;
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
			report_flow(link->sandbox, &p->flow, d, leaf, CONNECTION_OPENED, &ruling->name);
		if (opening != FLOW_NOT_OPENED)
			return ADMITTED;
		leaf = denial(REASON_TOO_MANY_FLOWS);
	}
	report_flow(link->sandbox, &p->flow, d, leaf, CONNECTION_REFUSED, &ruling->name);
	return REFUSED;
}

// Judges an open flow under a new policy, and ends it if that blocks it.
__noinline int review(__u32 sandbox, const struct packet *p)
{
	struct ruling *ruling = last_ruling();
	struct flow_key key;
	struct flow *flow;
	void *flows;
	__u32 leaf;

	if (!p || !ruling)
		return DROPPED;
	key = p->flow;
	flow = find_flow(sandbox, &key, &flows);
	if (!flow)
		return ADMITTED; // it has just ended, so the packet starts afresh;
	leaf = judge_again(&key, flow, ruling);
	if (blocks(leaf)) {
		report_flow(sandbox, &key, flow->opener, leaf, CONNECTION_REFUSED, &ruling->name);
		close_flow(flows, &key, flow);
		return REFUSED;
	}
	if (leaf & LEAF_DENIED && !(flow->leaf & LEAF_DENIED))
		report_flow(sandbox, &key, flow->opener, leaf, CONNECTION_OPENED, &ruling->name);
	if (flow->shown == SHOWN_NOTHING)
		copy_name(&flow->name, &ruling->name);
	flow->leaf = leaf;
	flow->digest = ruling->digest;
	return ADMITTED;
}
