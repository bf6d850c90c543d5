// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The stages for UDP between a sandbox and port 53 of its resolvers.

#include "dns_answer.h"
#include "dns_pending.h"
#include "dns_query.h"
#include "dns_reply.h"
#include "policy.h"
#include "report_named.h"
#include "stage.h"

// Lets a query out or answers it here, and reports it either way.
SEC("tc") int dns_query(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	struct message *m = this_message();
	enum rcode rcode = RCODE_FORMAT_ERROR;
	__u32 leaf = denial(REASON_BAD_QUERY);
	bool loaded, leaves = false;

	if (!link || !m)
		return TC_ACT_SHOT;
	m->query.flow = h->packet.flow;
	// A sender can lend its own pages to a packet, and change them later. Pulling makes a private copy.
	if (bpf_skb_pull_data(skb, h->packet.end))
		return TC_ACT_SHOT;
	loaded = load_message(skb, &h->packet, m);
	if (loaded && read_query()) {
		leaf = judge_lookup(&h->standing, &m->name);
		if (blocks(leaf)) {
			rcode = RCODE_NO_SUCH_NAME;
		} else if (m->query.type == TYPE_HTTPS || m->query.type == TYPE_SVCB) {
			// Such records offer addresses that aren't granted, and keys with which to hide the server's
			// name.
			rcode = RCODE_NO_ERROR;
		} else if (!clamp_answer_size(skb, &h->packet, m) || !remember_query(link)) {
			leaf = denial(REASON_TOO_MANY_NAMES);
			rcode = RCODE_SERVER_FAILURE;
		} else if (!affords(skb, &h->standing, &h->packet)) {
			leaf = denial(REASON_BYTE_LIMIT);
			rcode = RCODE_NO_SUCH_NAME;
		} else {
			leaves = true;
		}
	}
	report_lookup(&h->standing, &h->packet.flow, leaf, &m->name, m->query.type);
	if (leaves)
		return ALLOW;
	if (!loaded || m->header.flags & bpf_htons(DNS_RESPONSE))
		return TC_ACT_SHOT;
	return answer_locally(skb, link, &h->packet, rcode);
}

// Lets an awaited answer in, once its addresses work.
SEC("tc") int dns_answer(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	struct message *m = this_message();

	if (!link || !m || h->standing.refusal || !load_message(skb, &h->packet, m))
		return TC_ACT_SHOT;
	m->query.flow = h->packet.flow;
	if ((m->header.flags & bpf_htons(DNS_RESPONSE | DNS_OPCODE)) != bpf_htons(DNS_RESPONSE) || !read_question() ||
	    m->class != CLASS_IN || !claim_query(link->sandbox, m))
		return TC_ACT_SHOT;
	return grant_answer(link->sandbox) || truncate_answer(skb, &h->packet) ? ALLOW : TC_ACT_SHOT;
}
