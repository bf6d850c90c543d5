// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The tc programs on the host's side of every sandbox's link.
//
// A frame is screened, then matched to a flow. DNS, and the start of a flow that
// must show a name, go on to the programs of other objects.
//
// The steps are global functions, which the verifier checks once each and not
// once for every path that leads to them. It takes their pointers to be
// possibly null, and on Linux 6.1 refuses them as map keys, so keys are copied
// to the stack. A direction must be a constant, so each step has two copies.

#include "reply.h"
#include "resolvers.h"
#include "screen.h"
#include "stage.h"
#include "track.h"

// Defines a program, and its steps, for one direction.
#define GUARD(name, d)                                                                                               \
	__noinline int name##_screen(struct __sk_buff *skb, struct link *link, struct packet *p)                     \
	{                                                                                                            \
		return link && p ? screen(skb, link, p, d) : DROP_QUIETLY;                                           \
	}                                                                                                            \
	__noinline int name##_relate(struct __sk_buff *skb, struct link *link, struct packet *p)                     \
	{                                                                                                            \
		return link && p &&                                                                                  \
		       (p->fragment == LATER_FRAGMENT ? recall_datagram(link, p, d) : adopt_quoted_flow(skb, p, d)); \
	}                                                                                                            \
	__noinline int name##_related(struct link *link, struct packet *p)                                           \
	{                                                                                                            \
		return link && p ? track_related(link, p, d) : TRACK_DROP;                                           \
	}                                                                                                            \
	__noinline int name##_track(struct __sk_buff *skb, struct link *link, struct packet *p, int relayed)         \
	{                                                                                                            \
		return link && p ? track(skb, link, p, d, relayed) : TRACK_DROP;                                     \
	}                                                                                                            \
	__noinline int name##_answer(struct __sk_buff *skb, struct link *link, struct packet *p)                     \
	{                                                                                                            \
		return link && p ? answer(skb, link, p, d) : TC_ACT_SHOT;                                            \
	}                                                                                                            \
	SEC("tc") int name(struct __sk_buff *skb)                                                                    \
	{                                                                                                            \
		return guard(skb, d, name##_screen, name##_relate, name##_related, name##_track, name##_answer);     \
	}

typedef int step(struct __sk_buff *skb, struct link *link, struct packet *p);

static __always_inline int guard(struct __sk_buff *skb, enum direction d, step screen, step relate,
				 int related(struct link *, struct packet *),
				 int track(struct __sk_buff *, struct link *, struct packet *, int), step answer)
{
	struct link_key key = { .namespace_cookie = namespace_cookie(skb), .index = skb->ifindex };
	struct link *link = bpf_map_lookup_elem(&links, &key);
	struct packet p = {};
	int resolver = NO_RESOLVER;
	int result;

	if (!link)
		return TC_ACT_SHOT;
	if (skb->mark == link->reply_mark) {
		skb->mark = 0;
		return ALLOW;
	}

	result = screen(skb, link, &p);
	if (result == PASS)
		return ALLOW;
	if (result != CONTINUE) {
		// What others send amiss is not the sandbox's doing.
		if (d == FROM_SANDBOX && result != DROP_QUIETLY)
			report_packet(link->sandbox, &p,
				      denial(result == DROP_SPOOFED ? REASON_SPOOFED : REASON_BAD_PACKET));
		return TC_ACT_SHOT;
	}

	if (p.fragment == LATER_FRAGMENT || is_icmp_error(&p))
		return relate(skb, link, &p) && related(link, &p) == TRACK_PASS ? ALLOW : TC_ACT_SHOT;

	if (may_be_dns(link, &p, d))
		resolver = find_resolver(link, &p, d);
	if (resolver != NO_RESOLVER) {
		if (p.flow.protocol == PROTO_UDP)
			return hand_off(skb, d == FROM_SANDBOX ? STAGE_QUERY : STAGE_ANSWER, &key, &p, resolver);
		if (!link->relay_ports[(__u32)resolver % MAX_RESOLVERS])
			return d == FROM_SANDBOX ? answer(skb, link, &p) : TC_ACT_SHOT;
	}

	switch (track(skb, link, &p, resolver != NO_RESOLVER)) {
	case TRACK_PASS:
		if (resolver == NO_RESOLVER)
			return ALLOW;
		return hand_off(skb, d == FROM_SANDBOX ? STAGE_RELAY_OUT : STAGE_RELAY_IN, &key, &p, resolver);
	case TRACK_INSPECT:
		return hand_off(skb, d == FROM_SANDBOX ? STAGE_INSPECT_OUT : STAGE_INSPECT_IN, &key, &p, 0);
	case TRACK_REFUSE:
		return answer(skb, link, &p);
	}
	return TC_ACT_SHOT;
}

GUARD(from_sandbox, FROM_SANDBOX)
GUARD(to_sandbox, TO_SANDBOX)

static long end_flow(void *flows, struct flow_key *key, struct flow *flow, void *unused)
{
	close_flow(flows, key, flow);
	return 0;
}

// Ends and reports all flows of the sandbox whose number is the mark. User space
// runs it; it is never attached.
SEC("tc") int end_flows(struct __sk_buff *skb)
{
	__u32 sandbox = skb->mark;
	void *flows = bpf_map_lookup_elem(&flow_tables, &sandbox);

	if (flows)
		bpf_for_each_map_elem(flows, end_flow, NULL, 0);
	return 0;
}

// bpf2go finds a type only if something refers to it.
const struct connection_record *connection_record_type __attribute__((unused));
const enum diagram *diagram_type __attribute__((unused));
const enum direction *direction_type __attribute__((unused));
const enum stage *stage_type __attribute__((unused));
const enum inspection *inspection_type __attribute__((unused));
