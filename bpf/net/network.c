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

#include "admit.h"
#include "first_use.h"
#include "reply.h"
#include "resolvers.h"
#include "screen.h"
#include "stage.h"
#include "track.h"

// Defines a program, and its steps, for one direction.
#define GUARD(name, d)                                                                                                \
	__noinline int name##_express(struct __sk_buff *skb)                                                          \
	{                                                                                                             \
		return express(skb, d);                                                                               \
	}                                                                                                             \
	__noinline int name##_screen(struct __sk_buff *skb, struct link *link, struct packet *p)                      \
	{                                                                                                             \
		return link && p ? screen(skb, link, p, d) : DROP_QUIETLY;                                            \
	}                                                                                                             \
	__noinline int name##_relate(struct __sk_buff *skb, struct link *link, struct packet *p)                      \
	{                                                                                                             \
		return link && p &&                                                                                   \
		       (p->fragment == LATER_FRAGMENT ? recall_datagram(link, p, d) : adopt_quoted_flow(skb, p, d));  \
	}                                                                                                             \
	__noinline int name##_related(struct __sk_buff *skb, struct link *link, struct standing *s, struct packet *p) \
	{                                                                                                             \
		return link && s && p ? track_related(skb, link, s, p, d) : TRACK_DROP;                               \
	}                                                                                                             \
	__noinline int name##_track(struct __sk_buff *skb, struct link *link, struct standing *s, struct packet *p)   \
	{                                                                                                             \
		return link && s && p ? track(skb, link, s, p, d) : TRACK_DROP;                                       \
	}                                                                                                             \
	__noinline int name##_answer(struct __sk_buff *skb, struct link *link, struct packet *p)                      \
	{                                                                                                             \
		return link && p ? answer(skb, link, p, d) : TC_ACT_SHOT;                                             \
	}                                                                                                             \
	SEC("tc") int name(struct __sk_buff *skb)                                                                     \
	{                                                                                                             \
		if (name##_express(skb))                                                                              \
			return ALLOW;                                                                                 \
		return guard(skb, d, name##_screen, name##_relate, name##_related, name##_track, name##_answer);      \
	}

static __always_inline int have_judged(struct __sk_buff *skb, const struct link_key *link, const struct standing *s,
				       const struct packet *p, enum direction d, int resolver, bool related)
{
	struct handoff *h = handed_off();

	if (!h)
		return TC_ACT_SHOT;
	h->direction = d;
	h->related = related;
	return hand_off(skb, STAGE_JUDGE, link, s, p, resolver);
}

typedef int step(struct __sk_buff *skb, struct link *link, struct packet *p);
typedef int tracking_step(struct __sk_buff *skb, struct link *link, struct standing *s, struct packet *p);

static __always_inline bool is_unloaded(void)
{
	__u32 zero = 0, *set = bpf_map_lookup_elem(&unloaded, &zero);

	return set && *set;
}

static __always_inline int guard(struct __sk_buff *skb, enum direction d, step screen, step relate,
				 tracking_step related, tracking_step track, step answer)
{
	struct link_key key = { .namespace_cookie = namespace_cookie(skb), .index = skb->ifindex };
	struct link *link = find_link(&key);
	struct standing s = {};
	struct packet p = {};
	int resolver = NO_RESOLVER;
	int result;

	if (!link)
		return is_unloaded() ? ALLOW : TC_ACT_SHOT;
	if (skb->mark == link->reply_mark) {
		skb->mark = 0;
		return ALLOW;
	}
	if (!find_standing(link->sandbox, &s))
		return TC_ACT_SHOT;

	result = screen(skb, link, &p);
	if (d == FROM_SANDBOX && result == DROP_SPOOFED && link->unknown && pin_source(skb, link, &p)) {
		__builtin_memset(&p, 0, sizeof(p));
		result = screen(skb, link, &p);
	}
	if (result == PASS) {
		if (d == TO_SANDBOX && link->unknown & UNKNOWN_IPV4)
			pin_lease(skb, link, &p);
		return ALLOW;
	}
	if (result != CONTINUE) {
		// What others send amiss is not the sandbox's doing.
		if (d == FROM_SANDBOX && result != DROP_QUIETLY)
			report_packet(&s, &p, denial(result == DROP_SPOOFED ? REASON_SPOOFED : REASON_BAD_PACKET));
		return TC_ACT_SHOT;
	}

	if (p.fragment == LATER_FRAGMENT || is_icmp_error(&p)) {
		result = relate(skb, link, &p) ? related(skb, link, &s, &p) : TRACK_DROP;
		if (result == TRACK_JUDGE)
			return have_judged(skb, &key, &s, &p, d, NO_RESOLVER, true);
		return result == TRACK_PASS ? ALLOW : TC_ACT_SHOT;
	}

	if (may_be_dns(link, &p, d))
		resolver = find_resolver(link, &p, d);
	if (resolver != NO_RESOLVER) {
		if (p.flow.protocol == PROTO_UDP)
			return hand_off(skb, d == FROM_SANDBOX ? STAGE_QUERY : STAGE_ANSWER, &key, &s, &p, resolver);
		if (!link->relay_ports[(__u32)resolver % MAX_RESOLVERS])
			return d == FROM_SANDBOX ? answer(skb, link, &p) : TC_ACT_SHOT;
	}

	switch (track(skb, link, &s, &p)) {
	case TRACK_PASS:
		if (resolver == NO_RESOLVER)
			return ALLOW;
		return hand_off(skb, d == FROM_SANDBOX ? STAGE_RELAY_OUT : STAGE_RELAY_IN, &key, &s, &p, resolver);
	case TRACK_INSPECT:
		return hand_off(skb, d == FROM_SANDBOX ? STAGE_INSPECT_OUT : STAGE_INSPECT_IN, &key, &s, &p, 0);
	case TRACK_JUDGE:
		return have_judged(skb, &key, &s, &p, d, resolver, false);
	}
	return TC_ACT_SHOT;
}

GUARD(from_sandbox, FROM_SANDBOX)
GUARD(to_sandbox, TO_SANDBOX)

// Consults the policy. It is a program of its own because that takes most of the stack.
SEC("tc") int judge(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	enum admission admission = DROPPED;
	struct flow *flow;
	void *flows;

	if (!link)
		return TC_ACT_SHOT;
	flow = find_flow(link->sandbox, &h->packet.flow, &flows);
	if (flow)
		admission = verdict_stands(&h->standing, flow) ? ADMITTED : review(&h->standing, &h->packet);
	else if (!h->related)
		admission = admit(link, &h->standing, &h->packet, h->direction, h->resolver != NO_RESOLVER);

	// The packet goes round again, and now finds its flow.
	if (admission == ADMITTED)
		bpf_tail_call(skb, &stages, h->direction == FROM_SANDBOX ? STAGE_FROM_SANDBOX : STAGE_TO_SANDBOX);
	if (admission != REFUSED || h->related)
		return admission == LET_BY && affords(skb, &h->standing, &h->packet) ? ALLOW : TC_ACT_SHOT;
	return h->direction == FROM_SANDBOX ? from_sandbox_answer(skb, link, &h->packet)
					    : to_sandbox_answer(skb, link, &h->packet);
}

// Before Linux 6.4 a packet can interrupt a program that user space runs, so the record is not the processor's.
static long end_flow(void *flows, struct flow_key *key, struct flow *flow, void *unused)
{
	struct named_record r = { .record = { .header = { .kind = RECORD_CONNECTION, .sandbox = flow->sandbox },
					      .flow = *key,
					      .addressed = true } };

	if (!claim_end(flow))
		return 0;
	leave_lane(key, flow);
	if (!flow->relayed) {
		copy_name(&r.name, &flow->name);
		r.record.name_len = r.name.len;
		send_end(&r, flow);
	}
	forget_flow(flows, key, flow);
	return 0;
}

// Ends and reports all flows of the sandbox whose number is the mark. User space
// runs it; it is never attached.
SEC("tc") int end_flows(struct __sk_buff *skb)
{
	__u32 sandbox = skb->mark;
	void *flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	struct account *account = account_of(sandbox);

	if (account)
		account->cut = bpf_ktime_get_ns();
	if (flows)
		bpf_for_each_map_elem(flows, end_flow, NULL, 0);
	return 0;
}

// bpf2go finds a type only if something refers to it.
const struct connection_record *connection_record_type __attribute__((unused));
const struct terms *terms_type __attribute__((unused));
const enum diagram *diagram_type __attribute__((unused));
const enum unknown *unknown_type __attribute__((unused));
const enum direction *direction_type __attribute__((unused));
const enum stage *stage_type __attribute__((unused));
const enum inspection *inspection_type __attribute__((unused));
