// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Accepts only queries that have one reading, and no room for anything but the question.
#pragma once

#include "dns_message.h"

#define EDNS_DNSSEC_OK 0x8000
#define OPTION_COOKIE 10
// A client's cookie, which the server's of 8 to 32 bytes may follow.
#define CLIENT_COOKIE 8
#define MAX_COOKIE 40

static __always_inline bool is_question_type(__u16 type)
{
	return type && type != TYPE_OPT && (type < TYPE_FIRST_META || type >= TYPE_ANY);
}

// Checks that the rest of the message is an EDNS record, with a cookie or no option.
static __always_inline bool rest_is_opt(struct message *m)
{
	struct dns_opt *opt = bytes_at(m, m->question_end);
	__u32 at = m->question_end + sizeof(*opt), cookie;

	if (opt->root || opt->type != bpf_htons(TYPE_OPT) || at + bpf_ntohs(opt->len) != m->len)
		return false;
	m->has_opt = true;
	if (opt->flags & ~bpf_htonl(EDNS_DNSSEC_OK))
		return false;
	if (!opt->len)
		return true;
	cookie = short_at(m, at + 2);
	return short_at(m, at) == OPTION_COOKIE && at + 4 + cookie == m->len &&
	       (cookie == CLIENT_COOKIE || (cookie >= 2 * CLIENT_COOKIE && cookie <= MAX_COOKIE));
}

// Returns whether the loaded message is a query that may be judged.
__noinline int read_query(void)
{
	const __u16 allowed_flags = DNS_RECURSION_DESIRED | DNS_AUTHENTIC_DATA | DNS_CHECKING_DISABLED;
	struct message *m = this_message();

	if (!m || !read_question() || m->header.answers || m->header.authorities)
		return false;
	if (m->header.additionals ? m->header.additionals != bpf_htons(1) || !rest_is_opt(m)
				  : m->question_end != m->len)
		return false;
	return !(m->header.flags & ~bpf_htons(allowed_flags)) && m->class == CLASS_IN &&
	       is_question_type(m->query.type);
}

// Lowers the size of answer that a query asks for, so that a larger one comes truncated and not in fragments.
static __always_inline bool clamp_answer_size(struct __sk_buff *skb, const struct packet *p, struct message *m)
{
	__u32 field = m->question_end + __builtin_offsetof(struct dns_opt, size);
	__u16 asked = bpf_htons(short_at(m, field)), clamped = bpf_htons(MAX_MESSAGE);

	if (!m->has_opt || bpf_ntohs(asked) <= MAX_MESSAGE)
		return true;
	if (bpf_skb_store_bytes(skb, p->transport + sizeof(struct udp) + field, &clamped, sizeof(clamped), 0))
		return false;
	// At an odd offset the field straddles two words of the sum.
	if (field & 1) {
		asked = __builtin_bswap16(asked);
		clamped = __builtin_bswap16(clamped);
	}
	// The helper leaves a pending checksum alone, and an absent one too.
	return !bpf_l4_csum_replace(skb, p->transport + __builtin_offsetof(struct udp, checksum), asked, clamped,
				    BPF_F_MARK_MANGLED_0 | sizeof(clamped));
}
