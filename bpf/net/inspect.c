// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The stages that require an allowed name in a flow's first ClientHello or request.
//
// Segments go on to the server as they come, in order, until one completes a
// name that is denied or makes the message unreadable. That one is withheld.
// The inspection ends when the server has acknowledged the whole message.

#include "flow.h"
#include "inspect_opening.h"
#include "names.h"
#include "reply.h"
#include "stage.h"

// Resets both ends of a connection whose server has had what comes before sequence. It uses p up.
__noinline int reset_both(struct __sk_buff *skb, struct link *link, struct packet *p, __u32 sequence)
{
	__be16 client_port;

	if (!link || !p || !write_reset(skb, p, FROM_SANDBOX))
		return TC_ACT_SHOT;
	client_port = p->tcp.source;
	p->tcp.source = p->tcp.destination;
	p->tcp.destination = client_port;
	p->tcp.acknowledged = bpf_htonl(sequence);
	if (spend(&link->reset_clock, RESETS_PER_SECOND)) {
		skb->mark = link->reply_mark;
		bpf_clone_redirect(skb, skb->ifindex, 0);
		skb->mark = 0;
	}
	// Turned around once more, the frame is for the server.
	return write_reset(skb, p, TO_SANDBOX) ? ALLOW : TC_ACT_SHOT;
}

// What an opening asks for.
struct request {
	struct flow_key target; // of a CONNECT; it has an address if the kind is one
	enum host_kind kind;
};

__noinline int read_request(struct opening *o, struct request *request)
{
	struct literal literal = {};

	if (!o || !request)
		return 0;
	request->kind = classify(&o->reader, &literal);
	request->target = o->key;
	request->target.remote = literal.address;
	request->target.remote_port = o->reader.port;
	request->target.ipv6 = request->kind == HOST_IPV6;
	return 0;
}

// Returns the leaf for an opening so far, or 0 if it has shown nothing yet.
static __always_inline __u32 judge_opening(const struct standing *s, struct opening *o, enum inspection kind,
					   struct request *request)
{
	struct name_reader *r = &o->reader;
	__u32 leaf = 0;

	if (r->named) {
		read_request(o, request);
		if (kind == INSPECT_CONNECT && !r->port)
			r->outcome = UNREADABLE;
		else if (request->kind == HOST_NAME)
			leaf = kind == INSPECT_CONNECT ? judge_target(s, &r->name, r->port)
						       : judge_named(s, &o->key, &r->name);
		else if (kind == INSPECT_CONNECT && request->kind != HOST_AMBIGUOUS)
			leaf = judge_address(s, &request->target);
		else
			r->outcome = UNREADABLE;
	}
	// A tunnel to a proxy would carry a CONNECT that nothing judges.
	if (kind == INSPECT_CONNECT && inspection_of(leaf) == INSPECT_CONNECT)
		leaf = egress_denial(s, REASON_NO_RULE);
	if (r->outcome == UNREADABLE && !blocks(leaf))
		leaf = egress_denial(s, REASON_UNREADABLE_NAME);
	return leaf;
}

static __always_inline void end_inspection(const struct flow_key *key, struct flow *flow, const struct link *link)
{
	flow->inspecting = INSPECT_NONE;
	flow->progress.phase = PHASE_ESTABLISHED;
	flow->deadline = bpf_ktime_get_ns() + link->stream_idle;
	discard_opening(link->sandbox, key);
}

// Gives up on a flow: it is closed if the leaf blocks it, and else goes on uninspected.
static __always_inline int give_up(struct __sk_buff *skb, struct handoff *h, struct link *link, void *flows,
				   struct flow *flow, __u32 leaf, const struct name *name, __u32 passed)
{
	__u32 sequence = flow->progress.start + passed;

	report_named(&h->standing, &h->packet.flow, leaf, blocks(leaf) ? CONNECTION_REFUSED : CONNECTION_OPENED, name);
	if (!blocks(leaf)) {
		end_inspection(&h->packet.flow, flow, link);
		return ALLOW;
	}
	close_flow(flows, &h->packet.flow, flow);
	return reset_both(skb, link, &h->packet, sequence);
}

static __always_inline void accept(const struct standing *s, struct flow *flow, const struct opening *o,
				   const struct request *request, __u32 leaf)
{
	const struct name *name = &o->reader.name;
	struct progress *g = &flow->progress;

	if (flow->inspecting != INSPECT_CONNECT)
		keep_name(flow, name);
	else if (request->kind == HOST_NAME)
		keep_target(flow, name, o->reader.port);
	else
		keep_target_address(flow, &request->target);
	if (flow->inspecting == INSPECT_CONNECT || leaf & LEAF_DENIED)
		report_named(s, &o->key, leaf, CONNECTION_OPENED, name);
	g->end = g->start + o->len;
	g->status = g->server_next;
	g->status_matched = 0;
	__sync_lock_test_and_set(&g->phase, PHASE_PASSED);
}

// Returns the tc action for a segment of an opening that this processor owns.
static __always_inline int read_segment(struct __sk_buff *skb, struct handoff *h, struct link *link, void *flows,
					struct opening *o, enum inspection kind)
{
	struct request request = {};
	__u32 passed = o->len, leaf = 0;
	int handling = gather(skb, o, &h->packet, kind);
	struct flow *flow;

	if (handling == SEGMENT_READ)
		leaf = judge_opening(&h->standing, o, kind, &request);
	// The flow may have ended meanwhile, perhaps before it had an opening to discard.
	flow = bpf_map_lookup_elem(flows, &h->packet.flow);
	if (!flow || flow->closed || flow->progress.start != o->start || !holds_opening(&flow->progress)) {
		o->ownership = DISCARDED;
		return TC_ACT_SHOT;
	}
	if (handling != SEGMENT_READ)
		return handling == SEGMENT_PASS ? ALLOW : TC_ACT_SHOT;
	if (blocks(leaf) || o->reader.outcome == UNREADABLE)
		return give_up(skb, h, link, flows, flow, leaf, &o->reader.name, passed);
	if (o->reader.outcome == COMPLETE)
		accept(&h->standing, flow, o, &request, leaf);
	return ALLOW;
}

SEC("tc") int inspect_out(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	void *flows = link ? bpf_map_lookup_elem(&flow_tables, &link->sandbox) : NULL;
	void *openings = link ? bpf_map_lookup_elem(&opening_tables, &link->sandbox) : NULL;
	struct flow *flow = flows ? bpf_map_lookup_elem(flows, &h->packet.flow) : NULL;
	enum inspection kind;
	struct opening *o;
	int action;

	if (!flow || !openings)
		return TC_ACT_SHOT;
	kind = flow->inspecting;
	if (!kind)
		return ALLOW;
	switch (follow_client(&flow->progress, &h->packet, kind == INSPECT_CONNECT)) {
	case SEGMENT_PASS:
		return ALLOW;
	case SEGMENT_FOREIGN: // sent again, it opens a flow of its own
		close_flow(flows, &h->packet.flow, flow);
		return TC_ACT_SHOT;
	case SEGMENT_DROP:
		return TC_ACT_SHOT;
	}

	if (flow->progress.phase == PHASE_ESTABLISHED) {
		int error = add_opening(openings, &h->packet.flow, flow->progress.start);

		if (error == -E2BIG)
			return give_up(skb, h, link, flows, flow, denial(REASON_TOO_MANY_FLOWS), &flow->name, 0);
		if (error && error != -EEXIST)
			return TC_ACT_SHOT;
		__sync_val_compare_and_swap(&flow->progress.phase, PHASE_ESTABLISHED, PHASE_READING);
		// An opening that is abandoned must not be kept for as long as a silent flow is.
		flow->deadline = bpf_ktime_get_ns() + brief_idle(link);
		bpf_timer_start(&flow->timer, brief_idle(link), 0);
	}
	o = own_opening(openings, &h->packet.flow, flow->progress.start);
	if (!o)
		return TC_ACT_SHOT;
	action = read_segment(skb, h, link, flows, o, kind);
	release_opening(openings, o);
	return action;
}

SEC("tc") int inspect_in(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	void *flows = link ? bpf_map_lookup_elem(&flow_tables, &link->sandbox) : NULL;
	struct flow *flow = flows ? bpf_map_lookup_elem(flows, &h->packet.flow) : NULL;
	struct progress *g;

	if (!flow)
		return TC_ACT_SHOT;
	g = &flow->progress;
	if (!follow_server(g, &h->packet))
		return TC_ACT_SHOT;
	if (acknowledges_opening(g, &h->packet)) {
		if (flow->inspecting != INSPECT_CONNECT) {
			end_inspection(&h->packet.flow, flow, link);
			return ALLOW;
		}
		discard_opening(link->sandbox, &h->packet.flow);
		g->phase = PHASE_AWAITING_PROXY;
		flow->deadline = bpf_ktime_get_ns() + link->stream_idle;
	}
	if (g->phase != PHASE_AWAITING_PROXY)
		return ALLOW;
	switch (read_status(skb, g, &h->packet)) {
	case STATUS_TUNNEL:
		flow->inspecting = INSPECT_NONE;
		break;
	case STATUS_FAILED: // the proxy may take another request, as after asking for a password
		g->start = g->end;
		__sync_lock_test_and_set(&g->phase, PHASE_ESTABLISHED);
	}
	return ALLOW;
}
