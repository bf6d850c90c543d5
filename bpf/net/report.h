// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Connection events.
#pragma once

#include "standing.h"

static __always_inline void set_verdict(struct record_header *header, const struct standing *s, __u32 leaf)
{
	header->policy_tag = s->tag;
	header->action = leaf & LEAF_DENIED ? ACTION_DENY : ACTION_ALLOW;
	header->flags = leaf & LEAF_AUDITED ? RECORD_AUDITED : 0;
	header->reason = leaf >> LEAF_REASON_SHIFT & LEAF_REASON_MASK;
	header->rule = leaf & LEAF_RULE_MASK;
}

// Reports a packet from the sandbox that screening dropped.
static __noinline __attribute__((unused)) void report_packet(const struct standing *s, const struct packet *p,
							     __u32 leaf)
{
	struct connection_record r = {
		.header = { .kind = RECORD_CONNECTION, .sandbox = s->sandbox },
		.flow = p->flow,
		.state = CONNECTION_REFUSED,
		.addressed = p->addressed,
	};

	set_verdict(&r.header, s, leaf);
	emit(&r.header, sizeof(r));
}
