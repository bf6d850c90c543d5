// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Recognises DNS with a link's resolvers, which the stages deal with.
#pragma once

#include "packet.h"

#define NO_RESOLVER (-1)

// Returns the place in the link of the resolver that a packet is to or from. A
// reply from a resolver's relay is given the address and the port of the resolver.
__noinline int find_resolver(const struct link *link, struct packet *p, enum direction d)
{
	if (!link || !p || (p->flow.protocol != PROTO_TCP && p->flow.protocol != PROTO_UDP))
		return NO_RESOLVER;
	for (int i = 0; i < MAX_RESOLVERS && i < link->resolver_count; i++) {
		const struct resolver *r = &link->resolvers[i];

		if (r->ipv6 != p->flow.ipv6)
			continue;
		if (p->flow.remote_port == DNS_PORT && same_address(&p->flow.remote, &r->address))
			return i;
		if (d == TO_SANDBOX && p->flow.protocol == PROTO_TCP && link->relay_ports[i] && !link->relay_door &&
		    p->flow.remote_port == link->relay_ports[i] &&
		    same_address(&p->flow.remote, r->ipv6 ? &link->gateway6 : &link->gateway4)) {
			p->flow.remote = r->address;
			p->flow.remote_port = DNS_PORT;
			return i;
		}
	}
	return NO_RESOLVER;
}

// A test for the few packets that find_resolver can match, which spares the rest the call.
static __always_inline bool may_be_dns(const struct link *link, const struct packet *p, enum direction d)
{
	const struct address *gateway = p->flow.ipv6 ? &link->gateway6 : &link->gateway4;

	return p->flow.remote_port == DNS_PORT || (d == TO_SANDBOX && same_address(&p->flow.remote, gateway));
}
