// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Judges a flow by a compiled policy. The table package describes its layout.
#pragma once

#include "standing.h"

// What the rules for an address, or those for a name, say about a flow.
struct claims {
	__u32 denial;
	__u32 grant;
};

// What judging a flow takes, apart from its name.
struct trial {
	void *diagram;
	struct claims address;
	__u32 service;	// the transport and the port, in the highest 20 bits
	__u32 fallback; // the section's default leaf
	__u32 private;	// 0 or 1
};

static __always_inline __u32 denial(enum reason reason)
{
	return LEAF | LEAF_DENIED | reason << LEAF_REASON_SHIFT;
}

static __always_inline bool blocks(__u32 leaf)
{
	return (leaf & (LEAF_DENIED | LEAF_AUDITED)) == LEAF_DENIED;
}

static __always_inline enum reason reason_of(__u32 leaf)
{
	return leaf >> LEAF_REASON_SHIFT & LEAF_REASON_MASK;
}

static __always_inline enum inspection inspection_of(__u32 leaf)
{
	return (leaf & LEAF_INSPECT) >> LEAF_INSPECT_SHIFT;
}

static __always_inline __u32 claim_of(__u32 leaf)
{
	return (leaf & ~LEAF) >> CLAIM_SHIFT;
}

static __always_inline __u32 higher(__u32 a, __u32 b)
{
	return a > b ? a : b;
}

// Reads an edge that the compiler always writes. Zero is no leaf and no state.
static __always_inline __u32 edge_at(void *diagram, __u32 place, __u32 edge)
{
	struct node *node = bpf_map_lookup_elem(diagram, &place);

	return node ? node->edges[edge & 15] : 0;
}

// Follows the highest count nibbles of bits, or fewer if they lead to a leaf, which is no node's place.
static __always_inline __u32 descend(void *diagram, __u32 edge, __u32 bits, int count)
{
	for (int i = 0; i < count; i++, bits <<= 4) {
		struct node *node = bpf_map_lookup_elem(diagram, &edge);

		if (!node)
			break;
		edge = node->edges[bits >> 28];
	}
	return edge;
}

struct address_walk {
	void *diagram;
	const struct flow_key *flow;
	__u32 edge;
};

static long read_nibble(__u32 step, struct address_walk *w)
{
	__u32 word = bpf_ntohl(w->flow->remote.words[step / 8 % 4]);
	struct node *node = bpf_map_lookup_elem(w->diagram, &w->edge);

	if (node)
		w->edge = node->edges[word << step % 8 * 4 >> 28];
	return !node;
}

static __noinline __u32 claim_on_address(const struct trial *t, const struct flow_key *flow, __u32 root)
{
	struct address_walk w = { .diagram = t->diagram, .flow = flow, .edge = edge_at(t->diagram, NODE_ROOT, root) };

	bpf_loop(8 + 24 * flow->ipv6, read_nibble, &w, 0);
	return descend(t->diagram, w.edge, t->service, 5);
}

__noinline __u32 service_of(const struct flow_key *flow, enum direction opener)
{
	__u32 transport = TRANSPORT_OTHER;

	if (!flow)
		return transport << 28;
	if (flow->protocol == PROTO_TCP)
		transport = TRANSPORT_TCP;
	else if (flow->protocol == PROTO_UDP)
		transport = TRANSPORT_UDP;
	else if (is_icmp(flow))
		transport = TRANSPORT_ICMP;
	return transport << 28 | (opener == TO_SANDBOX ? flow->local_port : flow->remote_port) << 12;
}

// Looks up a flow that was opened in the given direction.
static __always_inline bool start_trial(struct trial *t, const struct standing *s, const struct flow_key *flow,
					enum direction opener)
{
	// Arithmetic, because each branch here would have the verifier check all that follows again.
	__u32 root = flow->ipv6 * ROOT_IPV6 + opener * ROOT_INBOUND;

	t->diagram = diagram_of(s);
	if (!t->diagram)
		return false;
	t->service = service_of(flow, opener);
	t->fallback = edge_at(t->diagram, NODE_HEADER, HEADER_EGRESS + opener);
	t->address.denial = claim_on_address(t, flow, ROOT_DENIALS | root);
	t->address.grant = claim_on_address(t, flow, ROOT_GRANTS | root);
	t->private = claim_of(claim_on_address(t, flow, ROOT_PRIVATE | root));
	return true;
}

// Turns the highest claims into a verdict.
__noinline __u32 settle(__u32 denied, __u32 granted, __u32 fallback)
{
	__u32 by_rule = LEAF | REASON_RULE << LEAF_REASON_SHIFT;
	__u32 refused = LEAF | LEAF_DENIED | (fallback & LEAF_AUDITED);
	__u32 leaf = by_rule | (~granted & LEAF_RULE_MASK);

	switch (claim_of(granted)) {
	case CLAIM_GRANTED:
		break;
	case CLAIM_TLS:
		leaf |= INSPECT_TLS << LEAF_INSPECT_SHIFT;
		break;
	case CLAIM_HTTP:
		leaf |= INSPECT_HTTP << LEAF_INSPECT_SHIFT;
		break;
	case CLAIM_PROXY:
		leaf |= INSPECT_CONNECT << LEAF_INSPECT_SHIFT;
		break;
	case CLAIM_PRIVATE:
		leaf = refused | REASON_PRIVATE_ADDRESS << LEAF_REASON_SHIFT;
		break;
	case CLAIM_PEER:
		leaf = refused | REASON_WRONG_PORT << LEAF_REASON_SHIFT;
		break;
	case CLAIM_NOT_RESOLVER:
		leaf = refused | REASON_NOT_RESOLVER << LEAF_REASON_SHIFT;
		break;
	default:
		leaf = refused | reason_of(fallback) << LEAF_REASON_SHIFT;
	}

	by_rule |= LEAF_DENIED | (~denied & LEAF_RULE_MASK);
	if (claim_of(denied) == CLAIM_DENIAL)
		return by_rule;
	// An audited denial lifts neither an enforced one nor an inspection.
	if (claim_of(denied) == CLAIM_AUDITED_DENIAL && !blocks(leaf))
		return by_rule | LEAF_AUDITED | (leaf & LEAF_INSPECT);
	return leaf;
}

static __always_inline __u32 verdict_without_name(const struct trial *t)
{
	return settle(t->address.denial, t->address.grant, t->fallback);
}

// The section's default verdict, for another reason.
static __always_inline __u32 fall_back(const struct trial *t, enum reason reason)
{
	return denial(reason) | (t->fallback & LEAF_AUDITED);
}
