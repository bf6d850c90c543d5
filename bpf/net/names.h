// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What the stages ask of the policy, and tell it, about names. Verdicts are leaves.
#pragma once

#include "grants.h"
#include "hosts.h"

// The default denial of the egress section, which is audited in audit mode.
__noinline __u32 egress_denial(const struct standing *s, enum reason reason)
{
	void *diagram = diagram_of(s);

	return denial(reason) | (diagram ? edge_at(diagram, NODE_HEADER, HEADER_EGRESS) & LEAF_AUDITED : 0);
}

// Judges a query for a name.
__noinline __u32 judge_lookup(const struct standing *s, const struct name *name)
{
	void *diagram = diagram_of(s);

	if (s && s->refusal)
		return denial(s->refusal);
	if (!diagram || !name)
		return denial(REASON_NO_RULE);
	return edge_at(diagram, find_host(diagram, name), HOST_LOOKUP) ?: denial(REASON_NO_RULE);
}

// Judges a flow from the sandbox by its address alone.
__noinline __u32 judge_address(const struct standing *s, const struct flow_key *flow)
{
	struct trial t;

	if (!flow || !start_trial(&t, s, flow, FROM_SANDBOX))
		return denial(REASON_NO_RULE);
	return verdict_without_name(&t);
}

// Judges a flow by the name in its ClientHello or request.
__noinline __u32 judge_named(const struct standing *s, const struct flow_key *flow, const struct name *name)
{
	struct trial t;

	if (!flow || !name || !start_trial(&t, s, flow, FROM_SANDBOX))
		return denial(REASON_NO_RULE);
	return verdict_for_shown_host(&t, find_host(t.diagram, name));
}

// Judges a name and a TCP port that a proxy is asked for. Only the proxy learns the address.
__noinline __u32 judge_target(const struct standing *s, const struct name *name, __u16 port)
{
	struct trial t = { .address = { LEAF, LEAF }, .service = TRANSPORT_TCP << 28 | port << 12 };

	t.diagram = diagram_of(s);
	if (!t.diagram || !name)
		return denial(REASON_NO_RULE);
	t.fallback = edge_at(t.diagram, NODE_HEADER, HEADER_EGRESS);
	if (port == DNS_PORT)
		t.address.grant |= CLAIM_NOT_RESOLVER << CLAIM_SHIFT;
	return verdict_for_host(&t, find_host(t.diagram, name));
}

// Notes that the name that was asked for has an address. Returns nonzero if that could not be stored.
__noinline int grant_address(__u32 sandbox, const struct grant_request *g, const struct name *name)
{
	__u32 zero = 0;
	struct grant_draft *draft = bpf_map_lookup_elem(&grant_drafts, &zero);
	struct grant_queue *queue = bpf_map_lookup_elem(&grant_queues, &sandbox);
	int result = RACED;

	if (!g || !name || !draft || !queue)
		return NOT_STORED;
	draft->grant.peer = (struct peer){ .address.words[0] = g->address.words[0] };
	if (g->ipv6)
		draft->grant.peer = (struct peer){ .address = g->address, .ipv6 = true };
	draft->grant.deadline =
		bpf_ktime_get_boot_ns() + (g->ttl < MAX_TTL ? g->ttl : MAX_TTL) * NS_PER_SECOND + queue->grace;
	for (int i = 0; i < sizeof(*name) / sizeof(__u64); i++)
		((__u64 *)&draft->grant.name)[i] = 0;
	bpf_probe_read_kernel(draft->grant.name.text, name->len, name->text);
	draft->grant.name.len = name->len;

	// Another processor may take the same slot of the same address.
	for (int i = 0; i < 4 && result == RACED; i++)
		result = store_grant(sandbox);
	return result;
}

// These three note what an inspection passed, so that a new policy can judge it again.

static __always_inline void keep_name(struct flow *flow, const struct name *name)
{
	copy_name(&flow->name, name);
	flow->shown = SHOWN_NAME;
}

static __always_inline void keep_target(struct flow *flow, const struct name *name, __u16 port)
{
	copy_name(&flow->name, name);
	flow->target.remote_port = port;
	flow->shown = SHOWN_TARGET;
}

static __always_inline void keep_target_address(struct flow *flow, const struct flow_key *target)
{
	flow->name.len = 0;
	flow->target = *target;
	flow->shown = SHOWN_TARGET;
}
