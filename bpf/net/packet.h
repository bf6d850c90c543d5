// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Parses IP packets. Everything is read with bpf_skb_load_bytes, as the headers
// of a large packet need not be in its linear part.
#pragma once

#include "../events.h"

#include <bpf/bpf_endian.h>

#include "wire.h"

enum fragment {
	WHOLE,
	FIRST_FRAGMENT,
	LATER_FRAGMENT,
};

// What becomes of a packet before any policy sees it.
enum screening {
	CONTINUE,
	PASS,
	DROP_QUIETLY,
	DROP_SPOOFED,
	DROP_BAD,
};

struct packet {
	struct flow_key flow;
	union {
		struct tcp tcp;
		struct udp udp;
		struct icmp icmp;
	};
	__u32 len;	 // from the IP header on
	__u32 transport; // the offset of the transport header in the frame
	__u32 end;	 // the offset past the IP packet
	__u32 fragment_id;
	__u8 fragment; // enum fragment
	__u8 hop_limit;
	__u8 addressed;
};

#define load(skb, offset, to) (bpf_skb_load_bytes(skb, offset, to, sizeof(*(to))) == 0)

static __always_inline bool same_address(const struct address *a, const struct address *b)
{
	return !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) | (a->words[2] ^ b->words[2]) |
		 (a->words[3] ^ b->words[3]));
}

static __always_inline bool same_mac(const __u8 *a, const __u8 *b)
{
	__u8 differs = 0;

	for (int i = 0; i < 6; i++)
		differs |= a[i] ^ b[i];
	return !differs;
}

static __always_inline bool is_zero_mac(const __u8 *mac)
{
	return !(mac[0] | mac[1] | mac[2] | mac[3] | mac[4] | mac[5]);
}

// A link's is zero while it is unknown.
static __always_inline bool is_own_mac(const struct link *link, const __u8 *mac)
{
	return same_mac(link->mac, mac) && !is_zero_mac(mac);
}

static __always_inline bool is_unspecified(const struct address *a)
{
	return !(a->words[0] | a->words[1] | a->words[2] | a->words[3]);
}

static __always_inline bool is_link_multicast(const struct address *a)
{
	return a->words[0] == bpf_htonl(0xff020000);
}

static __always_inline bool is_link_local(const struct address *a)
{
	return a->words[0] == bpf_htonl(0xfe800000);
}

static __always_inline struct address *source_of(struct packet *p, enum direction d)
{
	return d == FROM_SANDBOX ? &p->flow.local : &p->flow.remote;
}

static __always_inline struct address *destination_of(struct packet *p, enum direction d)
{
	return source_of(p, !d);
}

static __always_inline bool is_icmp(const struct flow_key *flow)
{
	return flow->protocol == (flow->ipv6 ? PROTO_ICMPV6 : PROTO_ICMP);
}

static __always_inline bool is_icmp_error(const struct packet *p)
{
	__u8 type = p->icmp.type;

	if (!is_icmp(&p->flow))
		return false;
	if (p->flow.ipv6)
		return type < ICMPV6_ECHO;
	return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETER_PROBLEM;
}

static __always_inline enum screening parse_ipv4(struct __sk_buff *skb, __u32 at, struct packet *p, enum direction d)
{
	struct ipv4 ip;

	if (!load(skb, at, &ip))
		return DROP_BAD;
	source_of(p, d)->words[0] = ip.source;
	destination_of(p, d)->words[0] = ip.destination;
	p->addressed = true;
	p->flow.protocol = ip.protocol;
	p->len = bpf_ntohs(ip.len);
	p->transport = at + sizeof(ip);
	p->fragment_id = ip.id;
	if (ip.fragment & bpf_htons(IPV4_OFFSET))
		p->fragment = LATER_FRAGMENT;
	else if (ip.fragment & bpf_htons(IPV4_MORE_FRAGMENTS))
		p->fragment = FIRST_FRAGMENT;

	// Every kernel announces its multicast groups unasked.
	if (ip.protocol == PROTO_IGMP)
		return DROP_QUIETLY;
	return ip.version_len == IPV4_PLAIN ? CONTINUE : DROP_BAD;
}

static __always_inline enum screening parse_ipv6(struct __sk_buff *skb, __u32 at, struct packet *p, enum direction d)
{
	struct ipv6_fragment fragment;
	struct ipv6 ip;
	__u8 next;

	if (!load(skb, at, &ip) || ip.version >> 4 != 6)
		return DROP_BAD;
	*source_of(p, d) = ip.source;
	*destination_of(p, d) = ip.destination;
	p->addressed = true;
	p->flow.ipv6 = true;
	p->flow.protocol = ip.protocol;
	p->len = ip.payload_len ? sizeof(ip) + bpf_ntohs(ip.payload_len) : 0;
	p->transport = at + sizeof(ip);
	p->hop_limit = ip.hop_limit;

	// Multicast listener discovery, which every kernel sends unasked.
	if (ip.protocol == PROTO_HOP_BY_HOP && is_link_multicast(&ip.destination) && load(skb, p->transport, &next) &&
	    next == PROTO_ICMPV6)
		return DROP_QUIETLY;

	if (ip.protocol == PROTO_FRAGMENT) {
		if (!load(skb, p->transport, &fragment))
			return DROP_BAD;
		p->flow.protocol = fragment.protocol;
		p->transport += sizeof(fragment);
		p->fragment_id = fragment.id;
		p->fragment = fragment.fragment & bpf_htons(IPV6_OFFSET) ? LATER_FRAGMENT : FIRST_FRAGMENT;
	}
	switch (p->flow.protocol) {
	case PROTO_HOP_BY_HOP:
	case PROTO_ROUTING:
	case PROTO_FRAGMENT:
	case PROTO_AUTHENTICATION:
	case PROTO_DESTINATION_OPTIONS:
	case PROTO_MOBILITY:
	case PROTO_HIP:
	case PROTO_SHIM6:
		return DROP_BAD;
	}
	return CONTINUE;
}

// Reads the eight bytes that name a flow. They are all that an ICMP error is sure to quote.
static __always_inline bool parse_ports(struct __sk_buff *skb, struct packet *p, enum direction d)
{
	__u16 source = 0, destination = 0;

	if (p->flow.protocol == PROTO_TCP || p->flow.protocol == PROTO_UDP) {
		if (!load(skb, p->transport, &p->udp))
			return false;
		source = bpf_ntohs(p->udp.source);
		destination = bpf_ntohs(p->udp.destination);
	} else if (is_icmp(&p->flow)) {
		if (!load(skb, p->transport, &p->icmp))
			return false;
		if (p->icmp.type == (p->flow.ipv6 ? ICMPV6_ECHO : ICMP_ECHO))
			source = bpf_ntohs(p->icmp.id);
		else if (p->icmp.type == (p->flow.ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY))
			destination = bpf_ntohs(p->icmp.id);
	}
	p->flow.local_port = d == FROM_SANDBOX ? source : destination;
	p->flow.remote_port = d == FROM_SANDBOX ? destination : source;
	return true;
}

static __always_inline __u32 tcp_header_len(const struct packet *p)
{
	return (p->tcp.words >> 4) * 4;
}

static __always_inline bool is_syn(const struct packet *p)
{
	return p->flow.protocol == PROTO_TCP && (p->tcp.flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

static __always_inline bool has_payload(const struct packet *p)
{
	return p->end > p->transport + tcp_header_len(p);
}

// The sequence number that follows a segment.
static __always_inline __u32 tcp_next(const struct packet *p)
{
	return bpf_ntohl(p->tcp.sequence) + (p->end - p->transport - tcp_header_len(p)) + !!(p->tcp.flags & TCP_SYN) +
	       !!(p->tcp.flags & TCP_FIN);
}

// Checks the lengths, and reads the transport header. That must lie inside the
// IP packet: bytes of the frame beyond it are cut off before delivery.
static __always_inline enum screening parse_transport(struct __sk_buff *skb, struct packet *p, enum direction d)
{
	// A batch of segments can be too long for the length field.
	if (!p->len && skb->gso_size)
		p->len = skb->len - ETH_LEN;
	p->end = ETH_LEN + p->len;
	if (p->end > skb->len || p->end < p->transport)
		return DROP_BAD;
	if (p->fragment != WHOLE && p->flow.protocol != PROTO_UDP && !is_icmp(&p->flow))
		return DROP_BAD;
	// Offsets count in eights of bytes, so a later fragment can't overlap a UDP or ICMP header.
	if (p->fragment == LATER_FRAGMENT)
		return CONTINUE;

	if (!parse_ports(skb, p, d))
		return DROP_BAD;
	if (p->flow.protocol == PROTO_TCP) {
		if (!load(skb, p->transport, &p->tcp) || tcp_header_len(p) < sizeof(struct tcp) ||
		    p->transport + tcp_header_len(p) > p->end)
			return DROP_BAD;
	} else if (p->flow.protocol == PROTO_UDP || is_icmp(&p->flow)) {
		if (p->transport + sizeof(struct udp) > p->end)
			return DROP_BAD;
	}
	return CONTINUE;
}
