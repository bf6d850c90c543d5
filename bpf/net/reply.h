// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Turns a denied packet into the answer that makes its sender fail at once.
#pragma once

#include <linux/pkt_cls.h>

#include "packet.h"
#include "skb.h"

// Each link's allowance: so many a second, and as many at once.
#define RESETS_PER_SECOND 10000
#define ERRORS_PER_SECOND 1000

#define REPLY_HOPS 64
// An error quotes the IP header and the eight bytes that name the flow.
#define QUOTE_IPV4 (sizeof(struct ipv4) + 8)
#define QUOTE_IPV6 (sizeof(struct ipv6) + 8)

// The clock runs ahead of the time by what has been spent. A race only lets a reply more through.
static __always_inline bool spend(__u64 *clock, __u64 per_second)
{
	const __u64 second = 1000000000;
	__u64 now = bpf_ktime_get_ns();
	__u64 next = (*clock > now ? *clock : now) + second / per_second;

	if (next > now + second)
		return false;
	*clock = next;
	return true;
}

static __always_inline __u32 sum(void *data, __u32 len, __u32 seed)
{
	return bpf_csum_diff(NULL, 0, data, len, seed);
}

static __always_inline __u16 fold(__u32 total)
{
	total = (total & 0xffff) + (total >> 16);
	return total + (total >> 16);
}

static __always_inline __u32 pseudo_header_sum(struct packet *p, __u8 protocol, __u32 len)
{
	__u32 rest[2] = { bpf_htonl(protocol), bpf_htonl(len) };

	return sum(rest, sizeof(rest),
		   sum(&p->flow.local, sizeof(struct address), sum(&p->flow.remote, sizeof(struct address), 0)));
}

static __always_inline __u32 reply_transport(const struct packet *p)
{
	return ETH_LEN + (p->flow.ipv6 ? sizeof(struct ipv6) : sizeof(struct ipv4));
}

// Resizes the frame for len bytes of payload, which also ends any segmentation, and addresses it to its sender.
static __always_inline bool turn_around(struct __sk_buff *skb, struct packet *p, enum direction d, __u8 protocol,
					__u32 len)
{
	struct ethernet old;

	if (!load(skb, 0, &old) || old.destination[0] & 1 || bpf_skb_change_tail(skb, reply_transport(p) + len, 0) ||
	    bpf_skb_store_bytes(skb, 0, old.source, sizeof(old.source), 0) ||
	    bpf_skb_store_bytes(skb, sizeof(old.source), old.destination, sizeof(old.destination), 0))
		return false;

	if (p->flow.ipv6) {
		struct ipv6 ip = {
			.version = 6 << 4,
			.payload_len = bpf_htons(len),
			.protocol = protocol,
			.hop_limit = REPLY_HOPS,
			.source = *destination_of(p, d),
			.destination = *source_of(p, d),
		};

		return !bpf_skb_store_bytes(skb, ETH_LEN, &ip, sizeof(ip), BPF_F_RECOMPUTE_CSUM);
	}
	struct ipv4 ip = {
		.version_len = IPV4_PLAIN,
		.len = bpf_htons(sizeof(ip) + len),
		.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = REPLY_HOPS,
		.protocol = protocol,
		.source = destination_of(p, d)->words[0],
		.destination = source_of(p, d)->words[0],
	};

	ip.checksum = ~fold(sum(&ip, sizeof(ip), 0));
	return !bpf_skb_store_bytes(skb, ETH_LEN, &ip, sizeof(ip), BPF_F_RECOMPUTE_CSUM);
}

// A checksum that was pending stays so, and whoever finishes it expects only the pseudo-header's sum in its field.
static __always_inline bool write_reset(struct __sk_buff *skb, struct packet *p, enum direction d)
{
	struct tcp tcp = { .source = p->tcp.destination, .destination = p->tcp.source, .words = sizeof(tcp) / 4 << 4 };
	__u32 pseudo = pseudo_header_sum(p, PROTO_TCP, sizeof(tcp));

	if (p->tcp.flags & TCP_ACK) {
		tcp.sequence = p->tcp.acknowledged;
		tcp.flags = TCP_RST;
	} else {
		tcp.acknowledged = bpf_htonl(tcp_next(p));
		tcp.flags = TCP_RST | TCP_ACK;
	}
	tcp.checksum = checksum_pending(skb) ? fold(pseudo) : ~fold(sum(&tcp, sizeof(tcp), pseudo));
	return turn_around(skb, p, d, PROTO_TCP, sizeof(tcp)) &&
	       !bpf_skb_store_bytes(skb, reply_transport(p), &tcp, sizeof(tcp), BPF_F_RECOMPUTE_CSUM);
}

// A UDP checksum that was pending is finished into two unused bytes of the
// error. With the pseudo-header's sum there, it comes out as zero and does no harm.
static __always_inline bool write_error(struct __sk_buff *skb, struct packet *p, enum direction d)
{
	struct {
		struct icmp icmp;
		__u8 quote[QUOTE_IPV6 + sizeof(struct ipv6_fragment)];
	} error = { .icmp = { .type = ICMP_UNREACHABLE, .code = ICMP_CODE_PROHIBITED } };
	__u32 quoted = QUOTE_IPV4, pseudo = 0;

	if (p->flow.ipv6) {
		error.icmp.type = ICMPV6_UNREACHABLE;
		error.icmp.code = ICMPV6_CODE_PROHIBITED;
		quoted = p->fragment == WHOLE ? QUOTE_IPV6 : sizeof(error.quote);
		pseudo = pseudo_header_sum(p, PROTO_ICMPV6, sizeof(error.icmp) + quoted);
	}
	if (bpf_skb_load_bytes(skb, ETH_LEN, error.quote, quoted))
		return false;
	error.icmp.checksum = ~fold(sum(&error, sizeof(error), pseudo));
	if (checksum_pending(skb))
		error.icmp.sequence = fold(pseudo);
	return turn_around(skb, p, d, p->flow.ipv6 ? PROTO_ICMPV6 : PROTO_ICMP, sizeof(error.icmp) + quoted) &&
	       !bpf_skb_store_bytes(skb, reply_transport(p), &error, sizeof(error.icmp) + quoted, BPF_F_RECOMPUTE_CSUM);
}

// Returns the tc action for a denied packet. Neither kind of answer is itself answered, nor is multicast.
static __always_inline int answer(struct __sk_buff *skb, struct link *link, struct packet *p, enum direction d)
{
	bool written;

	if (p->flow.protocol == PROTO_TCP)
		written = !(p->tcp.flags & TCP_RST) && spend(&link->reset_clock, RESETS_PER_SECOND) &&
			  write_reset(skb, p, d);
	else
		written = spend(&link->error_clock, ERRORS_PER_SECOND) && write_error(skb, p, d);
	if (!written)
		return TC_ACT_SHOT;
	// The answer passes the program for the other direction.
	skb->mark = link->reply_mark;
	return bpf_redirect(skb->ifindex, d == TO_SANDBOX ? BPF_F_INGRESS : 0);
}
