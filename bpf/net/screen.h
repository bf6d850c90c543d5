// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The checks that no policy or mode lifts: a sandbox speaks only as itself, and
// sends only packets that will be read as they were judged.
#pragma once

#include "dhcp.h"
#include "packet.h"
#include "skb.h"

static __always_inline bool is_own_address(const struct link *link, const struct address *a, bool ipv6)
{
	if (is_unspecified(a))
		return false;
	if (!ipv6)
		return a->words[0] == link->ipv4.words[0];
	return same_address(a, &link->ipv6) || same_address(a, &link->link_local);
}

static __always_inline enum screening screen_arp(struct __sk_buff *skb, const struct link *link, struct packet *p)
{
	struct arp arp;

	if (!load(skb, ETH_LEN, &arp) || arp.hardware != bpf_htons(1) || arp.protocol != bpf_htons(ETH_IPV4) ||
	    arp.hardware_len != 6 || arp.protocol_len != 4)
		return DROP_BAD;
	p->flow.local.words[0] = arp.sender;
	p->flow.remote.words[0] = arp.target;
	p->addressed = true;
	if (!is_own_mac(link, arp.sender_mac))
		return DROP_SPOOFED;
	if (!arp.sender) // a probe for a duplicate address
		return DROP_QUIETLY;
	return is_own_address(link, &p->flow.local, false) ? PASS : DROP_SPOOFED;
}

// Screens a neighbour solicitation or advertisement from the sandbox.
static __always_inline enum screening screen_neighbour(struct __sk_buff *skb, const struct link *link, struct packet *p)
{
	bool advertises = p->icmp.type == ICMPV6_NEIGHBOUR_ADVERTISEMENT;
	__u32 len = p->end - p->transport;
	struct address *to = &p->flow.remote;
	struct mac_option option;
	struct neighbour message;

	if (!advertises && is_unspecified(&p->flow.local)) // a probe for a duplicate address
		return DROP_QUIETLY;
	if (!is_own_address(link, &p->flow.local, true))
		return DROP_SPOOFED;
	// The host would forward one for any other address, like any packet.
	if (!is_link_multicast(to) && !is_link_local(to) && !same_address(to, &link->gateway6))
		return DROP_BAD;
	if (len < sizeof(message) || !load(skb, p->transport, &message))
		return DROP_BAD;
	if (advertises && !is_own_address(link, &message.target, true))
		return DROP_SPOOFED;
	if (len == sizeof(message))
		return PASS;
	if (len != sizeof(message) + sizeof(option) || !load(skb, p->transport + sizeof(message), &option) ||
	    option.len != 1 || option.type != (advertises ? OPTION_TARGET_MAC : OPTION_SOURCE_MAC))
		return DROP_BAD;
	return is_own_mac(link, option.mac) ? PASS : DROP_SPOOFED;
}

// Deals with the ICMP messages that manage a link and belong to no flow.
static __always_inline enum screening screen_icmp(struct __sk_buff *skb, const struct link *link, struct packet *p,
						  enum direction d)
{
	__u8 type = p->icmp.type;

	if (!p->flow.ipv6)
		return type == ICMP_REDIRECT || type == ICMP_ROUTER_ADVERTISEMENT || type == ICMP_SOURCE_QUENCH
			       ? DROP_BAD
			       : CONTINUE;
	switch (type) {
	case ICMPV6_ROUTER_SOLICITATION:
		return DROP_QUIETLY;
	case ICMPV6_ROUTER_ADVERTISEMENT:
	case ICMPV6_REDIRECT:
		return DROP_BAD;
	case ICMPV6_NEIGHBOUR_SOLICITATION:
	case ICMPV6_NEIGHBOUR_ADVERTISEMENT:
		if (p->fragment != WHOLE || p->hop_limit != 255)
			return DROP_BAD;
		return d == FROM_SANDBOX ? screen_neighbour(skb, link, p) : PASS;
	}
	return CONTINUE;
}

// A guest asks for offloads in each frame's virtio header, and they are carried
// out after this program: one packet may become many, and two bytes be rewritten.
static __always_inline bool offloads_are_safe(struct __sk_buff *skb, const struct packet *p)
{
	bool tcp = p->flow.protocol == PROTO_TCP;
	bool pending = checksum_pending(skb);

	if (!pending && !skb->gso_size)
		return true;
	if (p->fragment != WHOLE || (!tcp && p->flow.protocol != PROTO_UDP))
		return false;
	if (skb->gso_size && !tcp && p->flow.remote_port == DNS_PORT)
		return false;
	return !pending || checksum_goes_to(skb, p->transport,
					    tcp ? __builtin_offsetof(struct tcp, checksum)
						: __builtin_offsetof(struct udp, checksum));
}

// Parses a frame into p, which starts zeroed. CONTINUE means that it is for flow tracking to judge.
static __always_inline enum screening screen(struct __sk_buff *skb, struct link *link, struct packet *p,
					     enum direction d)
{
	struct ethernet ethernet;
	enum screening s;

	// The kernel has already moved the outer VLAN tag out of the frame.
	if (!load(skb, 0, &ethernet) || skb->vlan_present)
		return DROP_BAD;
	if (ethernet.type == bpf_htons(ETH_IPV4))
		s = parse_ipv4(skb, ETH_LEN, p, d);
	else if (ethernet.type == bpf_htons(ETH_IPV6))
		s = parse_ipv6(skb, ETH_LEN, p, d);
	else if (ethernet.type == bpf_htons(ETH_ARP))
		s = d == FROM_SANDBOX ? screen_arp(skb, link, p) : PASS;
	else
		return DROP_BAD;
	if (s == CONTINUE)
		s = parse_transport(skb, p, d);

	if (d == FROM_SANDBOX) {
		if (!is_own_mac(link, ethernet.source))
			return DROP_SPOOFED;
		if ((s == CONTINUE || s == PASS) && !offloads_are_safe(skb, p))
			return DROP_BAD;
	}
	if (s == CONTINUE && p->fragment != LATER_FRAGMENT && is_icmp(&p->flow))
		s = screen_icmp(skb, link, p, d);
	if (s != CONTINUE)
		return s;
	if (is_dhcp(link, p, d))
		return screen_dhcp(skb, link, p, d);
	if (!is_own_address(link, &p->flow.local, p->flow.ipv6))
		return d == FROM_SANDBOX ? DROP_SPOOFED : DROP_QUIETLY;
	if (p->fragment != WHOLE && p->flow.protocol == PROTO_UDP && p->flow.remote_port == DNS_PORT)
		return DROP_BAD;
	return CONTINUE;
}
