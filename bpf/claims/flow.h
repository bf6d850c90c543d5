// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Names a packet's flow, as the host's programs will.
#pragma once

#include "kernel.h"

#include <bpf/bpf_endian.h>

#include "net/wire.h"

#define fetch(to, from) (bpf_probe_read_kernel(to, sizeof(*(to)), from) == 0)

// Each of these returns where the transport header is, or NULL if the packet has none.
static __always_inline const __u8 *read_ipv4(const __u8 *at, struct flow_key *key)
{
	struct ipv4 ip;

	if (!fetch(&ip, at) || ip.fragment & bpf_htons(IPV4_OFFSET))
		return NULL;
	key->protocol = ip.protocol;
	key->remote.words[0] = ip.destination;
	return at + (ip.version_len & 0xf) * 4;
}

static __always_inline const __u8 *read_ipv6(const __u8 *at, struct flow_key *key)
{
	struct ipv6_fragment fragment;
	struct ipv6 ip;

	if (!fetch(&ip, at))
		return NULL;
	key->ipv6 = true;
	key->protocol = ip.protocol;
	key->remote = ip.destination;
	at += sizeof(ip);
	if (ip.protocol != PROTO_FRAGMENT)
		return at;
	if (!fetch(&fragment, at) || fragment.fragment & bpf_htons(IPV6_OFFSET))
		return NULL;
	key->protocol = fragment.protocol;
	return at + sizeof(fragment);
}

enum sighting {
	// The host opens no flow for it. Resets are among these, so a kernel that resets the answer to a hand-made
	// SYN doesn't vouch for that SYN.
	NO_FLOW,
	FLOW,
	PING,
};

// Reads the packet whose IP header is at the given address. The key starts zeroed, and gets no local address.
static __always_inline enum sighting read_flow(const __u8 *at, __be16 ethertype, struct flow_key *key)
{
	union {
		struct tcp tcp;
		struct udp udp;
		struct icmp icmp;
	} header;

	if (ethertype == bpf_htons(ETH_IPV4))
		at = read_ipv4(at, key);
	else if (ethertype == bpf_htons(ETH_IPV6))
		at = read_ipv6(at, key);
	else
		return NO_FLOW;
	// A packet's memory goes on past its end, so a short header can be read as a long one.
	if (!at || !fetch(&header, at) || key->protocol == PROTO_IGMP || key->protocol == PROTO_HOP_BY_HOP)
		return NO_FLOW;
	if (key->protocol == (key->ipv6 ? PROTO_ICMPV6 : PROTO_ICMP)) {
		key->local_port = bpf_ntohs(header.icmp.id);
		if (header.icmp.type == (key->ipv6 ? ICMPV6_ECHO : ICMP_ECHO))
			return PING;
		return header.icmp.type == (key->ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY) ? FLOW : NO_FLOW;
	}
	if (key->protocol == PROTO_TCP || key->protocol == PROTO_UDP) {
		key->local_port = bpf_ntohs(header.udp.source);
		key->remote_port = bpf_ntohs(header.udp.destination);
	}
	return key->protocol == PROTO_TCP && header.tcp.flags & TCP_RST ? NO_FLOW : FLOW;
}
