// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Finds what a policy's host rules say about a name, in one step for each of its bytes.
#pragma once

#include "policy.h"

struct host_walk {
	void *diagram;
	const struct name *name;
	__u32 cells;
	__u32 label; // the state in which this label began
	__u32 state;
};

static __always_inline __u32 follow(const struct host_walk *w, __u32 state, __u32 column)
{
	__u32 at = w->cells + state + column;
	__u32 cell = edge_at(w->diagram, at / 16, at);

	return state && (__u8)cell == column ? cell >> CELL_COLUMN_BITS : 0;
}

// Reads a name from its end. The last step, before its start, ends the first label.
static long read_name_byte(__u32 step, struct host_walk *w)
{
	__u8 at = w->name->len - 1 - step;
	__u64 place = at;
	__u8 byte = '.';

	barrier_var(place);
	if (place < sizeof(w->name->text))
		byte = w->name->text[place];
	if (byte != '.') {
		w->state = byte < COLUMN_OTHER_LABEL ? follow(w, w->state, byte) : 0;
		return 0;
	}
	// No rule matches an empty label.
	if (w->state == w->label)
		w->label = 0;
	else
		w->label = follow(w, w->state, '.') ?: follow(w, w->label, COLUMN_OTHER_LABEL);
	w->state = w->label;
	return !w->label;
}

// Returns the place of the node that holds a name's rules.
static __always_inline __u32 find_host(void *diagram, const struct name *name)
{
	struct host_walk w = { .diagram = diagram, .name = name };

	w.cells = edge_at(diagram, NODE_HEADER, HEADER_AUTOMATON);
	w.label = w.state = edge_at(diagram, NODE_HEADER, HEADER_START);
	bpf_loop(name->len + 1, read_name_byte, &w, 0);
	return follow(&w, w.label, COLUMN_HOST) ?: edge_at(diagram, NODE_ROOT, ROOT_OTHER_HOST);
}

static __noinline __u32 claim_on_host(const struct trial *t, __u32 host, __u32 part)
{
	return descend(t->diagram, host, part << 28 | t->service >> 4, 6);
}

static __always_inline __u32 verdict_for_host(const struct trial *t, __u32 host)
{
	__u32 denied = claim_on_host(t, host, HOST_DENIALS);
	__u32 granted = claim_on_host(t, host, HOST_GRANTS + t->private);

	return settle(higher(denied, t->address.denial), higher(granted, t->address.grant),
		      fall_back(t, REASON_NO_RULE));
}

// Judges a flow by the name that it showed. A cidr that inspects admits only names that some host rule grants.
static __always_inline __u32 verdict_for_shown_host(struct trial *t, __u32 host)
{
	__u32 by_address = claim_of(t->address.grant);
	__u32 leaf;

	if ((by_address == CLAIM_TLS || by_address == CLAIM_HTTP) && !claim_of(claim_on_host(t, host, HOST_GRANTS)))
		t->address.grant = LEAF;
	leaf = verdict_for_host(t, host);
	return reason_of(leaf) == REASON_RULE ? leaf : fall_back(t, REASON_NAME_MISMATCH);
}
