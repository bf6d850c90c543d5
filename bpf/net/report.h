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

// Reports a packet from the sandbox that screening dropped.
static __noinline __attribute__((unused)) void report_packet(__u32 sandbox, const struct packet *p, __u32 leaf)
{
	struct connection_record r = {
		.header = { .kind = RECORD_CONNECTION, .sandbox = sandbox },
		.flow = p->flow,
		.state = CONNECTION_REFUSED,
		.addressed = p->addressed,
	};

	set_verdict(&r.header, leaf);
	emit(&r.header, sizeof(r));
}
