// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Judges a flow by its address and by the names that the sandbox looked up for it.
#pragma once

#include "names.h"

// The outcome of judging a flow, apart from the leaf.
struct ruling {
	struct name name;      // that the verdict is for; empty if there is none
	struct name candidate; // scratch
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct ruling);
} rulings SEC(".maps");

static __always_inline struct ruling *last_ruling(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&rulings, &zero);
}

// Orders the verdicts for the names of one address: what passes first, then what inspects least, then the newest.
__noinline __u64 merit(__u32 leaf, __u64 ticket)
{
	__u64 outcome = blocks(leaf) ? 1 : leaf & LEAF_DENIED ? 2 : 3;

	return outcome << 62 | (__u64)(INSPECT_CONNECT - inspection_of(leaf)) << 60 | ticket;
}

struct name_search {
	struct trial trial;
	struct grants g;
	struct tickets *tickets;
	struct ruling *ruling;
	__u64 merit;
	__u32 leaf;
};

static long consider_name(__u32 slot, struct name_search *s)
{
	__u64 ticket = s->tickets->slots[slot % NAMES_PER_ADDRESS];
	struct grant *grant = find_grant(&s->g, ticket);
	__u64 worth;
	__u32 leaf;

	if (!grant || grant->deadline < bpf_ktime_get_boot_ns())
		return 0;
	// The memory of a displaced grant is reused at once.
	copy_name(&s->ruling->candidate, &grant->name);
	if (*(volatile __u64 *)&grant->ticket != ticket)
		return 0;
	leaf = verdict_for_host(&s->trial, find_host(s->trial.diagram, &s->ruling->candidate));
	worth = merit(leaf, ticket);
	if (worth > s->merit) {
		s->merit = worth;
		s->leaf = leaf;
		copy_name(&s->ruling->name, &s->ruling->candidate);
	}
	return 0;
}

// Judges a new flow, and leaves the rest of the outcome in last_ruling.
__noinline __u32 judge_flow(const struct standing *standing, const struct flow_key *key, enum direction opener)
{
	struct name_search s;
	struct peer peer;

	s.ruling = last_ruling();
	if (!s.ruling)
		return denial(REASON_NO_RULE);
	s.ruling->name.len = 0;
	if (!standing || !key || !start_trial(&s.trial, standing, key, opener))
		return denial(REASON_NO_RULE);
	s.leaf = verdict_without_name(&s.trial);
	s.merit = 0;
	if (opener == TO_SANDBOX || !open_grants(&s.g, standing->sandbox))
		return s.leaf;
	peer = (struct peer){ .address = key->remote, .ipv6 = key->ipv6 };
	s.tickets = bpf_map_lookup_elem(s.g.by_peer, &peer);
	if (s.tickets)
		bpf_loop(NAMES_PER_ADDRESS, consider_name, &s, 0);
	return s.leaf;
}

// Judges a flow from the sandbox by a name that it was opened under, whose grant may be gone.
__noinline __u32 judge_kept_name(const struct standing *s, const struct flow_key *key, const struct name *name)
{
	struct trial t;

	if (!key || !name || !start_trial(&t, s, key, FROM_SANDBOX))
		return denial(REASON_NO_RULE);
	return verdict_for_host(&t, find_host(t.diagram, name));
}

// An inspection can't begin in the middle of a stream.
static __always_inline __u32 as_inspected(const struct standing *s, const struct flow *flow, __u32 leaf)
{
	__u32 missed;

	if (!inspection_of(leaf) || inspection_of(leaf) == flow->inspection)
		return leaf;
	missed = egress_denial(s, REASON_UNREADABLE_NAME);
	return blocks(missed) || !(leaf & LEAF_DENIED) ? missed : leaf;
}

// Judges an open flow under a new policy, and leaves the rest of the outcome in last_ruling.
static __always_inline __u32 judge_again(const struct standing *s, const struct flow_key *key, struct flow *flow,
					 struct ruling *ruling)
{
	__u32 as_new = as_inspected(s, flow, judge_flow(s, key, flow->opener));
	__u32 leaf;

	if (flow->shown == SHOWN_TARGET) {
		copy_name(&ruling->name, &flow->name);
		if (blocks(as_new) || inspection_of(as_new) != INSPECT_CONNECT)
			return as_new;
		return flow->name.len ? judge_target(s, &flow->name, flow->target.remote_port)
				      : judge_address(s, &flow->target);
	}
	if (flow->shown == SHOWN_NAME)
		leaf = judge_named(s, key, &flow->name);
	else if (flow->name.len)
		leaf = judge_kept_name(s, key, &flow->name);
	else
		return as_new;
	leaf = as_inspected(s, flow, leaf);
	// A flow that showed no name may have been meant for any of its address's.
	if (flow->shown == SHOWN_NOTHING && blocks(leaf) && !blocks(as_new) &&
	    (ruling->name.len || reason_of(leaf) != REASON_RULE))
		return as_new;
	copy_name(&ruling->name, &flow->name);
	return leaf;
}
