// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Leads DNS over TCP to the agent's relay, which listens on the link's gateway,
// and makes its replies come from the resolver that the sandbox addressed.
// Where the gateway is out of reach, the relay is behind a link of its own, the door.

#include "names.h"
#include "reply.h"
#include "report_named.h"
#include "stage.h"

// The socket priority by which the relay is known. Only a network administrator can set one this high.
#define RELAY_PRIORITY 0x70616c69
// The relay's Ethernet address behind a door.
#define RELAY_MAC { 0x02, 0x70, 0x61, 0x6c, 0x69, 0x73 }

// One end of a connection.
struct end {
	struct address address;
	__be16 port;
};

// Finds the resolver that a packet was handed off for, and its relay.
static __always_inline void find_ends(const struct link *link, const struct handoff *h, struct end *resolver,
				      struct end *relay)
{
	resolver->address = h->packet.flow.remote;
	resolver->port = bpf_htons(DNS_PORT);
	relay->address = h->packet.flow.ipv6 ? link->gateway6 : link->gateway4;
	relay->port = bpf_htons(link->relay_ports[h->resolver % MAX_RESOLVERS]);
}

// When the agent has died, anyone may bind the port that it had.
static __always_inline bool relay_listens(struct __sk_buff *skb, const struct end *relay, bool ipv6)
{
	// With no source, only a listener matches.
	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *socket;
	bool ours;

	if (ipv6) {
		__builtin_memcpy(tuple.ipv6.daddr, &relay->address, sizeof(tuple.ipv6.daddr));
		tuple.ipv6.dport = relay->port;
		socket = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		tuple.ipv4.daddr = relay->address.words[0];
		tuple.ipv4.dport = relay->port;
		socket = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!socket)
		return false;
	ours = socket->priority == RELAY_PRIORITY && socket->bound_dev_if == skb->ifindex;
	bpf_sk_release(socket);
	return ours;
}

// Replaces the end that is not the sandbox's. A pending checksum covers only the
// pseudo-header so far, and so the helper applies the address to it, but not the port.
static __always_inline bool replace_end(struct __sk_buff *skb, const struct packet *p, enum direction d,
					struct end *old, struct end *new)
{
	__u32 port = p->transport + (d == FROM_SANDBOX ? __builtin_offsetof(struct tcp, destination) : 0);
	__u32 checksum = p->transport + __builtin_offsetof(struct tcp, checksum);
	__u32 change =
		bpf_csum_diff(old->address.words, sizeof(old->address), new->address.words, sizeof(new->address), 0);

	if (p->flow.ipv6) {
		__u32 at = d == FROM_SANDBOX ? __builtin_offsetof(struct ipv6, destination)
					     : __builtin_offsetof(struct ipv6, source);

		if (bpf_skb_store_bytes(skb, ETH_LEN + at, &new->address, sizeof(new->address), 0))
			return false;
	} else {
		__u32 at = d == FROM_SANDBOX ? __builtin_offsetof(struct ipv4, destination)
					     : __builtin_offsetof(struct ipv4, source);

		if (bpf_skb_store_bytes(skb, ETH_LEN + at, &new->address, sizeof(__be32), 0) ||
		    bpf_l3_csum_replace(skb, ETH_LEN + __builtin_offsetof(struct ipv4, checksum), 0, change, 0))
			return false;
	}
	return !bpf_l4_csum_replace(skb, checksum, 0, change, BPF_F_PSEUDO_HDR) &&
	       !bpf_l4_csum_replace(skb, checksum, old->port, new->port, sizeof(new->port)) &&
	       !bpf_skb_store_bytes(skb, port, &new->port, sizeof(new->port), BPF_F_INVALIDATE_HASH);
}

// The door goes when the agent does, and then the packet is answered here.
static __always_inline int pass_door(struct __sk_buff *skb, struct link *link, struct packet *p)
{
	__u8 relay[6] = RELAY_MAC, was[6];

	if (!load(skb, 0, &was) || bpf_skb_store_bytes(skb, 0, relay, sizeof(relay), 0))
		return TC_ACT_SHOT;
	if (bpf_clone_redirect(skb, link->relay_door, 0) >= 0 || bpf_skb_store_bytes(skb, 0, was, sizeof(was), 0))
		return TC_ACT_SHOT;
	return answer(skb, link, p, FROM_SANDBOX);
}

SEC("tc") int relay_out(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	struct end resolver, relay;

	if (!link)
		return TC_ACT_SHOT;
	if (link->relay_door)
		return pass_door(skb, link, &h->packet);
	find_ends(link, h, &resolver, &relay);
	if (!relay_listens(skb, &relay, h->packet.flow.ipv6))
		return answer(skb, link, &h->packet, FROM_SANDBOX);
	return replace_end(skb, &h->packet, FROM_SANDBOX, &resolver, &relay) ? ALLOW : TC_ACT_SHOT;
}

SEC("tc") int relay_in(struct __sk_buff *skb)
{
	struct handoff *h = handed_off();
	struct link *link = h ? link_of(h) : NULL;
	struct end resolver, relay;

	if (!link)
		return TC_ACT_SHOT;
	// The relay doesn't know the sandbox's Ethernet address.
	if (link->relay_door)
		return skb->ingress_ifindex == link->relay_door &&
				       !bpf_skb_store_bytes(skb, 0, link->mac, sizeof(link->mac), 0)
			       ? ALLOW
			       : TC_ACT_SHOT;
	find_ends(link, h, &resolver, &relay);
	return replace_end(skb, &h->packet, TO_SANDBOX, &relay, &resolver) ? ALLOW : TC_ACT_SHOT;
}

// What user space asks of the two programs below, which it runs one at a time. They are never attached.
struct errand {
	struct name name;
	__u32 sandbox;
	// For a query.
	struct flow_key flow;
	__u16 type;
	__u16 malformed;
	// For an answer.
	struct grant_request grant;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct errand);
} errand SEC(".maps");

// Judges and reports a query, and returns its leaf.
SEC("tc") int judge_relayed(struct __sk_buff *skb)
{
	__u32 zero = 0, leaf = denial(REASON_BAD_QUERY);
	struct errand *e = bpf_map_lookup_elem(&errand, &zero);
	struct standing s = {};

	if (!e || !find_standing(e->sandbox, &s))
		return leaf;
	if (!e->malformed)
		leaf = judge_lookup(&s, &e->name);
	report_lookup(&s, &e->flow, leaf, &e->name, e->type);
	return leaf;
}

// Grants one address of an answer. Returns nonzero if that could not be stored.
SEC("tc") int grant_relayed(struct __sk_buff *skb)
{
	__u32 zero = 0;
	struct errand *e = bpf_map_lookup_elem(&errand, &zero);

	return !e || grant_address(e->sandbox, &e->grant, &e->name);
}
