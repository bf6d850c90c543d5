// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Pins the addresses that nobody gave to the first that the sandbox uses.
//
// What is pinned has a map of its own, since user space rewrites a link whole. The
// link holds a copy, so that only a frame that would be dropped comes here.
#pragma once

#include "dhcp.h"
#include "maps.h"
#include "skb.h"

// User space makes an entry for each link that has an unknown address.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4 * MAX_SANDBOXES);
	__type(key, struct link_key);
	__type(value, struct first_use_entry);
} first_uses SEC(".maps");

static __always_inline struct first_use_entry *first_use_on(struct __sk_buff *skb)
{
	struct link_key key = { .namespace_cookie = namespace_cookie(skb), .index = skb->ifindex };

	return bpf_map_lookup_elem(&first_uses, &key);
}

// Leaves out multicast, loopback, reserved and IPv6 link-local addresses.
static __always_inline bool names_one_machine(const struct flow_key *f)
{
	__u8 first = bpf_ntohl(f->local.words[0]) >> 24;

	if (f->ipv6)
		return (first & 0xe0) == 0x20 || (first & 0xfe) == 0xfc;
	return first && first != 127 && first < 224;
}

enum placement {
	OTHER_FAMILY = 0,
	OUTSIDE = 1,
	INSIDE = 3,
};

// Global, so that the verifier doesn't follow its branches in a loop.
__noinline int place_in(const struct range *r, const struct flow_key *f)
{
	__u32 differs = 0;

	if (!r || !f || !r->used || r->ipv6 != f->ipv6)
		return OTHER_FAMILY;
	for (int i = 0; i < 4; i++)
		differs |= (f->local.words[i] ^ r->address.words[i]) & r->mask.words[i];
	return differs ? OUTSIDE : INSIDE;
}

// Reports whether a flow's local address may become the sandbox's.
__noinline int may_take(const struct link *link, const struct flow_key *f)
{
	int subnets = OTHER_FAMILY, taken = OTHER_FAMILY;

	if (!link || !f || !(link->unknown & (f->ipv6 ? UNKNOWN_IPV6 : UNKNOWN_IPV4)) || !names_one_machine(f) ||
	    same_address(&f->local, f->ipv6 ? &link->gateway6 : &link->gateway4))
		return false;
	for (int i = 0; i < MAX_RESOLVERS; i++)
		if (link->resolvers[i].ipv6 == f->ipv6 && same_address(&f->local, &link->resolvers[i].address))
			return false;
	for (int i = 0; i < MAX_RANGES; i++) {
		subnets |= place_in(&link->subnets[i], f);
		taken |= place_in(&link->taken[i], f);
	}
	// Without a subnet, a link-local address is the one that a guest makes up while it waits for DHCP.
	if (subnets == OTHER_FAMILY && !f->ipv6 && bpf_ntohl(f->local.words[0]) >> 16 == 0xa9fe)
		return false;
	return subnets != OUTSIDE && taken != INSIDE;
}

// Pins a flow's local address, if it may be taken and none of its family has been.
static __always_inline void pin_address(struct first_use_entry *e, struct link *link, const struct flow_key *f)
{
	if (!may_take(link, f))
		return;
	bpf_spin_lock(&e->lock);
	if (f->ipv6) {
		if (is_unspecified(&e->first.ipv6))
			e->first.ipv6 = f->local;
		link->ipv6 = e->first.ipv6;
	} else {
		if (is_unspecified(&e->first.ipv4))
			e->first.ipv4 = f->local;
		link->ipv4 = e->first.ipv4;
	}
	bpf_spin_unlock(&e->lock);
}

static __always_inline void pin_mac(struct first_use_entry *e, struct link *link, const __u8 *mac)
{
	const __u8 *m = e->first.mac;

	if (!(link->unknown & UNKNOWN_MAC) || mac[0] & 1 || is_zero_mac(mac))
		return;
	bpf_spin_lock(&e->lock);
	if (is_zero_mac(m))
		__builtin_memcpy(e->first.mac, mac, sizeof(e->first.mac));
	link->link_local.words[3] = bpf_htonl(0xfeU << 24 | m[3] << 16 | m[4] << 8 | m[5]);
	link->link_local.words[2] = bpf_htonl((__u32)(m[0] ^ 2) << 24 | m[1] << 16 | m[2] << 8 | 0xff);
	link->link_local.words[0] = bpf_htonl(0xfe800000);
	__builtin_memcpy(link->mac, m, sizeof(link->mac));
	bpf_spin_unlock(&e->lock);
}

// Pins what is unknown from a frame that screening took for spoofed. Returns whether to screen it again.
__noinline int pin_source(struct __sk_buff *skb, struct link *link, const struct packet *p)
{
	struct first_use_entry *e = first_use_on(skb);
	struct ethernet ethernet;

	if (!e || !link || !p || !load(skb, 0, &ethernet))
		return false;
	pin_mac(e, link, ethernet.source);
	if (!is_own_mac(link, ethernet.source))
		return false;
	pin_address(e, link, &p->flow);
	return true;
}

#define DHCP_OPTIONS 240 // their offset in a message
#define DHCP_OPTIONS_READ 32
#define DHCP_PAD 0
#define DHCP_MESSAGE_TYPE 53
#define DHCP_END 255
#define DHCP_ACK 5

// Global, as the verifier would else track the offset through every round.
__noinline __u32 option_size(__u32 code, __u32 len)
{
	return code == DHCP_PAD ? 1 : 2 + len;
}

static __always_inline bool is_acknowledgement(struct __sk_buff *skb, const struct packet *p)
{
	__u32 at = p->transport + sizeof(struct udp) + DHCP_OPTIONS;
	struct {
		__u8 code, len, value;
	} option;

	for (int i = 0; i < DHCP_OPTIONS_READ && load(skb, at, &option) && option.code != DHCP_END; i++) {
		if (option.code == DHCP_MESSAGE_TYPE)
			return option.value == DHCP_ACK;
		at += option_size(option.code, option.len);
	}
	return false;
}

// Pins the address that a DHCP server gives the sandbox, if that is what a frame that passed screening does.
__noinline int pin_lease(struct __sk_buff *skb, struct link *link, const struct packet *p)
{
	struct flow_key lease = {};
	struct first_use_entry *e;
	struct dhcp message;

	// A bridge shows the sandbox the answers to others too.
	if (!link || !p || !is_dhcp(link, p, TO_SANDBOX) || !load_dhcp(skb, p, &message) ||
	    !answers_request(link, &message) || !is_acknowledgement(skb, p))
		return 0;
	lease.local.words[0] = message.offered;
	e = first_use_on(skb);
	if (e)
		pin_address(e, link, &lease);
	return 0;
}
