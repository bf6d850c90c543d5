// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Connection events.
#pragma once

#include "maps.h"
#include "packet.h"

static __always_inline void set_verdict(struct record_header *header, __u32 leaf)
{
	header->action = leaf & LEAF_DENIED ? ACTION_DENY : ACTION_ALLOW;
	header->flags = leaf & LEAF_AUDITED ? RECORD_AUDITED : 0;
	header->reason = leaf >> LEAF_REASON_SHIFT & LEAF_REASON_MASK;
	header->rule = leaf & LEAF_RULE_MASK;
}

// Reports the verdict on a flow, or on a packet that belongs to none.
static __noinline void report_verdict(__u32 sandbox, const struct packet *p, enum direction opener, __u32 leaf,
				      enum connection_state state)
{
	struct connection_record r = {
		.header = { .kind = RECORD_CONNECTION, .sandbox = sandbox },
		.flow = p->flow,
		.state = state,
		.inbound = opener == TO_SANDBOX,
		.addressed = p->addressed,
	};

	set_verdict(&r.header, leaf);
	emit(&r.header, sizeof(r));
}

// The end of a flow has no verdict, so that each one is counted once.
static __noinline void report_end(const struct flow_key *key, const struct flow *flow)
{
	struct connection_record r = {
		.header = { .kind = RECORD_CONNECTION, .sandbox = flow->sandbox },
		.flow = *key,
		.traffic = flow->traffic,
		.state = CONNECTION_CLOSED,
		.inbound = flow->opener == TO_SANDBOX,
		.addressed = true,
	};

	emit(&r.header, sizeof(r));
}
