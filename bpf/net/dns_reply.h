// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Writes the answers that have no records: local ones, and ones that were cut short.
#pragma once

#include "dns_message.h"
#include "reply.h"

#define LOCAL_ANSWERS_PER_SECOND 10000
// A UDP header, a DNS header, the longest question and an EDNS record, in whole words.
#define MAX_EMPTY_ANSWER 292

// Cuts the loaded message down to its question, and returns the length of the datagram.
static __always_inline __u32 empty_message(struct message *m, __u16 flags)
{
	struct dns_opt opt = { .type = bpf_htons(TYPE_OPT), .size = bpf_htons(MAX_MESSAGE) };

	m->len = m->question_end ?: sizeof(m->header);
	m->header = (struct dns_header){
		.id = m->header.id,
		.flags = bpf_htons(flags),
		.questions = bpf_htons(m->question_end != 0),
		.additionals = bpf_htons(m->has_opt),
	};
	// Without one, a client may take the resolver not to know EDNS.
	if (m->has_opt) {
		*(struct dns_opt *)bytes_at(m, m->len) = opt;
		m->len += sizeof(opt);
	}
	return sizeof(struct udp) + m->len;
}

// Stores the message as a datagram from the resolver, in a frame that is already of the right size.
static __always_inline bool store_message(struct __sk_buff *skb, struct packet *p, struct message *m)
{
	__u64 len = sizeof(struct udp) + m->len, words = (len + 3) & ~3;
	__u32 pseudo = pseudo_header_sum(p, PROTO_UDP, len);

	barrier_var(len);
	barrier_var(words);
	if (len < sizeof(struct udp) || len > MAX_EMPTY_ANSWER || words > MAX_EMPTY_ANSWER)
		return false;
	m->udp = (struct udp){ bpf_htons(DNS_PORT), bpf_htons(p->flow.local_port), bpf_htons(len) };
	// The sum is taken in whole words.
	__builtin_memset(bytes_at(m, m->len), 0, 3);
	m->udp.checksum = checksum_pending(skb) ? fold(pseudo) : (__u16)~fold(sum(m, words, pseudo)) ?: 0xffff;
	return !bpf_skb_store_bytes(skb, reply_transport(p), m, len, BPF_F_RECOMPUTE_CSUM);
}

// Turns the loaded query into its answer, and returns the tc action. Stub
// resolvers go on with their search lists only if recursion is said to be available.
__noinline int answer_locally(struct __sk_buff *skb, struct link *link, struct packet *p, enum rcode rcode)
{
	const __u16 echoed = DNS_OPCODE | DNS_RECURSION_DESIRED | DNS_CHECKING_DISABLED;
	struct message *m = this_message();
	__u32 len;

	if (!m || !link || !p || !spend(&link->lookup_clock, LOCAL_ANSWERS_PER_SECOND))
		return TC_ACT_SHOT;
	len = empty_message(m, (bpf_ntohs(m->header.flags) & echoed) | DNS_RESPONSE | DNS_RECURSION_AVAILABLE | rcode);
	if (!turn_around(skb, p, FROM_SANDBOX, PROTO_UDP, len) || !store_message(skb, p, m))
		return TC_ACT_SHOT;
	skb->mark = link->reply_mark;
	return bpf_redirect(skb->ifindex, 0);
}

static __always_inline bool resize_datagram(struct __sk_buff *skb, const struct packet *p, __u32 len)
{
	__be16 field = bpf_htons(p->flow.ipv6 ? len : sizeof(struct ipv4) + len);

	if (bpf_skb_change_tail(skb, reply_transport(p) + len, 0))
		return false;
	if (p->flow.ipv6)
		return !bpf_skb_store_bytes(skb, ETH_LEN + __builtin_offsetof(struct ipv6, payload_len), &field,
					    sizeof(field), BPF_F_RECOMPUTE_CSUM);
	return !bpf_skb_store_bytes(skb, ETH_LEN + __builtin_offsetof(struct ipv4, len), &field, sizeof(field), 0) &&
	       !bpf_l3_csum_replace(skb, ETH_LEN + __builtin_offsetof(struct ipv4, checksum), bpf_htons(p->len), field,
				    sizeof(field));
}

// Takes the records out of the loaded answer and marks it truncated, so that the client asks again over TCP.
__noinline int truncate_answer(struct __sk_buff *skb, struct packet *p)
{
	struct message *m = this_message();

	return m && p && resize_datagram(skb, p, empty_message(m, bpf_ntohs(m->header.flags) | DNS_TRUNCATED)) &&
	       store_message(skb, p, m);
}
