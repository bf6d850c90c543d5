// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Lets a sandbox be a DHCP client of the host's end of its link, and nothing more.
#pragma once

#include "packet.h"

#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define DHCP_REQUEST 1
#define IPV4_BROADCAST 0xffffffff

// The start of a DHCP message.
struct dhcp {
	__u8 operation;
	__u8 hardware;
	__u8 hardware_len;
	__u8 hops;
	__be32 id;
	__be16 seconds;
	__be16 flags;
	__be32 client;
	__be32 offered;
	__be32 server;
	__be32 relay;
	__u8 mac[6];
	__u8 padding[2];
};

// Reports whether a packet is between the DHCP ports, and stays on the link: the host forwards no broadcast.
static __always_inline bool is_dhcp(const struct link *link, const struct packet *p, enum direction d)
{
	__u32 peer = p->flow.remote.words[0];

	if (p->flow.ipv6 || p->flow.protocol != PROTO_UDP || p->fragment != WHOLE ||
	    p->flow.local_port != DHCP_CLIENT_PORT || p->flow.remote_port != DHCP_SERVER_PORT)
		return false;
	return (d == FROM_SANDBOX && peer == IPV4_BROADCAST) || (peer && peer == link->gateway4.words[0]);
}

static __always_inline enum screening screen_dhcp(struct __sk_buff *skb, const struct link *link, struct packet *p,
						  enum direction d)
{
	__u32 at = p->transport + sizeof(struct udp), own = link->ipv4.words[0], source = p->flow.local.words[0];
	struct dhcp message;

	// A reply must start on the host. A forwarded one would be a way in that no rule opened.
	if (d == TO_SANDBOX)
		return skb->ingress_ifindex ? DROP_QUIETLY : PASS;
	if (at + sizeof(message) > p->end || !load(skb, at, &message) || message.operation != DHCP_REQUEST ||
	    message.hardware_len != sizeof(message.mac) || message.relay)
		return DROP_BAD;
	if ((source && source != own) || (message.client && message.client != own) || !is_own_mac(link, message.mac))
		return DROP_SPOOFED;
	return PASS;
}
