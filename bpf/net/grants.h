// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Remembers which names a sandbox resolved to which addresses. A grant holds no
// verdict, so it means whatever the current policy says about its name.
//
// Grants get rising tickets, and a ticket's place in the sandbox's table is
// its remainder by the quota, so each new grant displaces the oldest.
#pragma once

#include "maps.h"
#include "packet.h"

#define NAMES_PER_ADDRESS 16
#define MAX_TTL (24 * 60 * 60)

struct peer {
	struct address address;
	__u32 ipv6;
};

struct grant {
	__u64 ticket;
	__u64 deadline;
	struct peer peer;
	__u32 reserved;
	struct name name;
};

// An address's grants; 0 is none.
struct tickets {
	__u64 slots[NAMES_PER_ADDRESS];
};

struct grant_queue {
	__u64 issued;
	__u64 grace;
	__u64 quota;
};

const struct peer *peer_type __attribute__((unused));
const struct grant *grant_type __attribute__((unused));
const struct tickets *tickets_type __attribute__((unused));

struct grant_map {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct grant);
};

struct address_map {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct peer);
	__type(value, struct tickets);
};

// These three are by sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct grant_queue);
} grant_queues SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct grant_map);
} grant_tables SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct address_map);
} address_tables SEC(".maps");

// What is too big for the stack. Nothing writes to none.
struct grant_draft {
	struct grant grant;
	struct tickets none;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct grant_draft);
} grant_drafts SEC(".maps");

// A sandbox's tables.
struct grants {
	struct grant_queue *queue;
	void *by_place;
	void *by_peer;
};

static __always_inline bool open_grants(struct grants *g, __u32 sandbox)
{
	g->queue = bpf_map_lookup_elem(&grant_queues, &sandbox);
	if (!g->queue)
		return false;
	g->by_place = bpf_map_lookup_elem(&grant_tables, &sandbox);
	if (!g->by_place)
		return false;
	g->by_peer = bpf_map_lookup_elem(&address_tables, &sandbox);
	return g->by_peer;
}

static __always_inline struct grant *grant_in_place_of(const struct grants *g, __u64 ticket)
{
	__u32 place = ticket % g->queue->quota;

	return bpf_map_lookup_elem(g->by_place, &place);
}

static __always_inline struct grant *find_grant(const struct grants *g, __u64 ticket)
{
	struct grant *grant = ticket ? grant_in_place_of(g, ticket) : NULL;

	return grant && grant->ticket == ticket ? grant : NULL;
}

static __always_inline void copy_name(struct name *to, const struct name *from)
{
	bpf_probe_read_kernel(to, sizeof(*to), from);
}

// Both names must be zero past their ends.
__noinline int same_name(const struct grant *a, const struct grant *b)
{
	__u64 differs = 0;

	if (!a || !b)
		return false;
	for (int i = 0; i < sizeof(a->name) / sizeof(differs); i++)
		differs |= ((const __u64 *)&a->name)[i] ^ ((const __u64 *)&b->name)[i];
	return !differs;
}

// Takes a ticket from its address, and forgets an address that has no other.
__noinline int withdraw_ticket(__u32 sandbox, const struct grant *grant)
{
	struct tickets *tickets;
	struct grants g;
	struct peer peer;
	__u64 left = 0;

	if (!grant || !open_grants(&g, sandbox))
		return 0;
	peer = grant->peer;
	tickets = bpf_map_lookup_elem(g.by_peer, &peer);
	if (!tickets)
		return 0;
	for (int i = 0; i < NAMES_PER_ADDRESS; i++) {
		__sync_val_compare_and_swap(&tickets->slots[i], grant->ticket, 0);
		left |= tickets->slots[i];
	}
	if (!left)
		bpf_map_delete_elem(g.by_peer, &peer);
	return 0;
}

struct slot_search {
	struct grants g;
	struct tickets *tickets;
	struct grant *wanted;
	__u64 ticket;	// what the chosen slot holds
	__u64 deadline; // of that grant; all ones if it has the wanted name
	__u32 slot;
};

// Chooses the slot with the same name, or else the one that expires first.
static long consider_slot(__u32 slot, struct slot_search *s)
{
	__u64 ticket = s->tickets->slots[slot % NAMES_PER_ADDRESS];
	struct grant *grant = find_grant(&s->g, ticket);
	__u64 deadline = grant ? grant->deadline : 0;
	bool same = grant && same_name(grant, s->wanted);

	if (same || deadline < s->deadline) {
		s->slot = slot;
		s->ticket = ticket;
		s->deadline = same ? ~0ULL : deadline;
	}
	return same;
}

enum storing {
	STORED,
	NOT_STORED,
	RACED,
};

// Stores this processor's draft.
__noinline int store_grant(__u32 sandbox)
{
	__u32 place = 0;
	struct grant_draft *draft = bpf_map_lookup_elem(&grant_drafts, &place);
	struct slot_search s = { .deadline = ~0ULL - 1 };
	struct grant *old;

	if (!draft || !open_grants(&s.g, sandbox))
		return NOT_STORED;
	s.wanted = &draft->grant;
	s.tickets = bpf_map_lookup_elem(s.g.by_peer, &s.wanted->peer);
	if (s.tickets)
		bpf_loop(NAMES_PER_ADDRESS, consider_slot, &s, 0);

	// Asking again uses no quota, unless the grant is in the older half.
	old = s.deadline == ~0ULL ? find_grant(&s.g, s.ticket) : NULL;
	if (old) {
		if (old->deadline > s.wanted->deadline)
			s.wanted->deadline = old->deadline;
		if (s.g.queue->issued - s.ticket < s.g.queue->quota / 2) {
			old->deadline = s.wanted->deadline;
			return STORED;
		}
	}

	s.wanted->ticket = __sync_fetch_and_add(&s.g.queue->issued, 1) + 1;
	withdraw_ticket(sandbox, grant_in_place_of(&s.g, s.wanted->ticket));
	place = s.wanted->ticket % s.g.queue->quota;
	if (bpf_map_update_elem(s.g.by_place, &place, s.wanted, BPF_ANY))
		return NOT_STORED;
	bpf_map_update_elem(s.g.by_peer, &s.wanted->peer, &draft->none, BPF_NOEXIST);
	s.tickets = bpf_map_lookup_elem(s.g.by_peer, &s.wanted->peer);
	if (!s.tickets)
		return NOT_STORED;

	__u64 *slot = &s.tickets->slots[s.slot % NAMES_PER_ADDRESS];

	// The slot is empty if the grant that it held was the one displaced.
	if (__sync_val_compare_and_swap(slot, s.ticket, s.wanted->ticket) == s.ticket ||
	    !__sync_val_compare_and_swap(slot, 0, s.wanted->ticket))
		return STORED;
	return RACED;
}
