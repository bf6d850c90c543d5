// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Packets that belong to a flow without carrying its ports: later fragments, and ICMP errors.
#pragma once

#include "flow.h"

#define FRAGMENT_LIFE (5 * NS_PER_SECOND)

// A newer datagram takes over the slot, so this costs a sandbox no quota. Two
// processors can tear a slot, but whatever it then names must still be an open flow.
static __always_inline struct datagram *datagram_slot(struct link *link, const struct packet *p, enum direction d)
{
	__u32 slot = ((p->fragment_id ^ p->flow.remote.words[0] ^ p->flow.remote.words[3]) * 0x9e3779b1U) >> 16;

	return &link->datagrams[d][slot % DATAGRAM_SLOTS];
}

static __always_inline void remember_datagram(struct link *link, const struct packet *p, enum direction d)
{
	struct datagram *slot = datagram_slot(link, p, d);

	slot->flow = p->flow;
	slot->id = p->fragment_id;
	slot->deadline = bpf_ktime_get_ns() + FRAGMENT_LIFE;
}

// Gives a later fragment the ports of its first, if that was passed.
static __always_inline bool recall_datagram(struct link *link, struct packet *p, enum direction d)
{
	struct datagram *slot = datagram_slot(link, p, d);

	if (slot->id != p->fragment_id || slot->deadline < bpf_ktime_get_ns() || slot->flow.ipv6 != p->flow.ipv6 ||
	    slot->flow.protocol != p->flow.protocol || !same_address(&slot->flow.local, &p->flow.local) ||
	    !same_address(&slot->flow.remote, &p->flow.remote))
		return false;
	p->flow.local_port = slot->flow.local_port;
	p->flow.remote_port = slot->flow.remote_port;
	return true;
}

// Replaces an ICMP error's flow with the one that it quotes. Any router may send
// an error, but only to the sender of the quoted packet.
static __always_inline bool adopt_quoted_flow(struct __sk_buff *skb, struct packet *p, enum direction d)
{
	__u32 at = p->transport + sizeof(struct icmp);
	struct packet quoted = {};
	enum screening s = p->flow.ipv6 ? parse_ipv6(skb, at, &quoted, !d) : parse_ipv4(skb, at, &quoted, !d);

	if (s != CONTINUE || p->fragment != WHOLE || quoted.fragment == LATER_FRAGMENT ||
	    !parse_ports(skb, &quoted, !d) || !same_address(source_of(&quoted, !d), destination_of(p, d)))
		return false;
	p->flow = quoted.flow;
	return true;
}
