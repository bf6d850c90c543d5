// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The tc programs on the host's side of every sandbox's link.
//
// A frame is screened, then matched to a flow; only a flow's first packet, and
// its first after a change of policy, consults the policy.
//
// The stages are global functions, which the verifier checks once each and not
// once for every path that leads to them. It takes their pointers to be
// possibly null, and on Linux 6.1 refuses them as map keys, so keys are copied
// to the stack. A direction must be a constant, so each stage has two copies.

#include "flow.h"
#include "policy.h"
#include "related.h"
#include "reply.h"
#include "screen.h"

// Lets later programs and filters see the packet. TC_ACT_OK would end the chain.
#define ALLOW TC_ACT_UNSPEC
// What tracking returns for a packet that is owed an answer.
#define REFUSE TC_ACT_REDIRECT

__noinline __u32 judge_flow(__u32 sandbox, const struct flow_key *key, enum direction opener, __u64 *digest)
{
	void *diagram = bpf_map_lookup_elem(&diagrams, &sandbox);

	if (!diagram || !key || !digest)
		return denial(REASON_NO_RULE);
	*digest = digest_of(diagram);
	return judge(diagram, key, opener);
}

static __always_inline bool judged_by_current_policy(const struct flow *flow)
{
	__u32 sandbox = flow->sandbox;
	void *diagram = bpf_map_lookup_elem(&diagrams, &sandbox);

	return diagram && digest_of(diagram) == flow->digest;
}

static __always_inline int refuse(const struct link *link, const struct packet *p, enum direction opener, __u32 leaf)
{
	report_verdict(link->sandbox, p, opener, leaf, CONNECTION_REFUSED);
	return REFUSE;
}

// Judges an open flow under a new policy, and ends it if that blocks it.
static __always_inline bool survives(void *flows, const struct flow_key *key, struct flow *flow,
				     const struct link *link, const struct packet *p)
{
	enum direction opener = flow->opener;
	__u64 digest = 0;
	__u32 leaf = judge_flow(link->sandbox, key, opener, &digest);

	if (blocks(leaf)) {
		refuse(link, p, opener, leaf);
		close_flow(flows, key, flow);
		return false;
	}
	if (leaf & LEAF_DENIED && !(flow->leaf & LEAF_DENIED))
		report_verdict(link->sandbox, p, opener, leaf, CONNECTION_OPENED);
	flow->leaf = leaf;
	flow->digest = digest;
	return true;
}

// Passes a packet that has no ports of its own, if the flow that it was matched to is open.
static __always_inline int track_related(struct link *link, struct packet *p, enum direction d)
{
	__u32 sandbox = link->sandbox;
	struct flow_key key = p->flow;
	void *flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	struct flow *flow = flows ? bpf_map_lookup_elem(flows, &key) : NULL;

	if (!flow || (!judged_by_current_policy(flow) && !survives(flows, &key, flow, link, p)))
		return TC_ACT_SHOT;
	count(flow, p, d, 1);
	return ALLOW;
}

static __always_inline int track(struct __sk_buff *skb, struct link *link, struct packet *p, enum direction d)
{
	__u32 sandbox = link->sandbox;
	struct flow_key key = p->flow;
	void *flows = bpf_map_lookup_elem(&flow_tables, &sandbox);
	bool tcp = p->flow.protocol == PROTO_TCP;
	struct flow *flow;

	if (!flows)
		return TC_ACT_SHOT;
	flow = bpf_map_lookup_elem(flows, &key);
	// A new connection may reuse the ports of one whose close went unfinished.
	if (flow && is_syn(p) && (flow->fin_sent[FROM_SANDBOX] || flow->fin_sent[TO_SANDBOX])) {
		close_flow(flows, &key, flow);
		flow = NULL;
	}
	if (!flow) {
		__u64 digest = 0;
		__u32 leaf;

		// Stragglers of a closed connection. The sandbox may take one up in the middle, as after long silence.
		if (tcp && (d == TO_SANDBOX ? !is_syn(p) : p->tcp.flags & TCP_RST))
			return TC_ACT_SHOT;
		leaf = judge_flow(link->sandbox, &key, d, &digest);
		if (blocks(leaf))
			return refuse(link, p, d, leaf);
		flow = open_flow(flows, &key, link, p, d, leaf, digest);
		if (!flow)
			return refuse(link, p, d, denial(REASON_TOO_MANY_FLOWS));
	} else if (!judged_by_current_policy(flow) && !survives(flows, &key, flow, link, p)) {
		return REFUSE;
	}

	count(flow, p, d, skb->gso_segs);
	flow->deadline = bpf_ktime_get_ns() + idle_limit(link, &key, flow);
	if (p->fragment == FIRST_FRAGMENT)
		remember_datagram(link, p, d);
	if (tcp && ends_stream(flow, p, d))
		close_flow(flows, &key, flow);
	return ALLOW;
}

// Defines a program, and its stages, for one direction.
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
		return link && p ? track_related(link, p, d) : TC_ACT_SHOT;                                          \
	}                                                                                                            \
	__noinline int name##_track(struct __sk_buff *skb, struct link *link, struct packet *p)                      \
	{                                                                                                            \
		return link && p ? track(skb, link, p, d) : TC_ACT_SHOT;                                             \
	}                                                                                                            \
	__noinline int name##_answer(struct __sk_buff *skb, struct link *link, struct packet *p)                     \
	{                                                                                                            \
		return link && p ? answer(skb, link, p, d) : TC_ACT_SHOT;                                            \
	}                                                                                                            \
	SEC("tc") int name(struct __sk_buff *skb)                                                                    \
	{                                                                                                            \
		return guard(skb, d, name##_screen, name##_relate, name##_related, name##_track, name##_answer);     \
	}

typedef int stage(struct __sk_buff *skb, struct link *link, struct packet *p);

static __always_inline int guard(struct __sk_buff *skb, enum direction d, stage screen, stage relate,
				 int related(struct link *, struct packet *), stage track, stage answer)
{
	struct link_key key = { .namespace_cookie = namespace_cookie(skb), .index = skb->ifindex };
	struct link *link = bpf_map_lookup_elem(&links, &key);
	struct packet p = {};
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
			refuse(link, &p, d, denial(result == DROP_SPOOFED ? REASON_SPOOFED : REASON_BAD_PACKET));
		return TC_ACT_SHOT;
	}

	if (p.fragment == LATER_FRAGMENT || is_icmp_error(&p))
		return relate(skb, link, &p) ? related(link, &p) : TC_ACT_SHOT;
	result = track(skb, link, &p);
	return result == REFUSE ? answer(skb, link, &p) : result;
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
