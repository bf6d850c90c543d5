// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Lets a sandbox be a DHCP client on its link, and nothing more.
#pragma once

#include "packet.h"

#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define DHCP_REQUEST 1
#define DHCP_REPLY 2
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
	if (peer && peer == link->gateway4.words[0])
		return true;
	return d == FROM_SANDBOX ? peer == IPV4_BROADCAST : link->unknown & UNKNOWN_IPV4;
}

static __always_inline bool load_dhcp(struct __sk_buff *skb, const struct packet *p, struct dhcp *message)
{
	__u32 at = p->transport + sizeof(struct udp);

	return at + sizeof(*message) <= p->end && load(skb, at, message) &&
	       message->hardware_len == sizeof(message->mac);
}

static __always_inline bool answers_request(const struct link *link, const struct dhcp *message)
{
	return message->operation == DHCP_REPLY && link->dhcp_asked && message->id == link->dhcp_id &&
	       is_own_mac(link, message->mac);
}

static __always_inline enum screening screen_dhcp(struct __sk_buff *skb, struct link *link, struct packet *p,
						  enum direction d)
{
	__u32 own = link->ipv4.words[0], source = p->flow.local.words[0];
	struct dhcp message;

	// A reply that doesn't start on the host is a way in that no rule opened, so it must have been asked for.
	if (d == TO_SANDBOX) {
		if (!skb->ingress_ifindex)
			return PASS;
		return link->switched && load_dhcp(skb, p, &message) && answers_request(link, &message) ? PASS
													: DROP_QUIETLY;
	}
	if (!load_dhcp(skb, p, &message) || message.operation != DHCP_REQUEST || message.relay)
		return DROP_BAD;
	if ((source && source != own) || (message.client && message.client != own) || !is_own_mac(link, message.mac))
		return DROP_SPOOFED;
	link->dhcp_id = message.id;
	link->dhcp_asked = true;
	return PASS;
}
