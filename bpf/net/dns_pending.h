// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The queries that await an answer. Each sandbox has a table of its own, whose size is its quota.
#pragma once

#include "dns_message.h"
#include "reply.h"

// Twice as long as stub resolvers wait before they ask again.
#define QUERY_LIFETIME 10000000000
#define SWEEPS_PER_SECOND 10

// Clang describes a type in full only if it is used by value.
const struct query *query_key_type __attribute__((unused));

struct query_map {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct query);
	__type(value, __u64); // the deadline
};

// By sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct query_map);
} query_tables SEC(".maps");

static long forget_if_late(void *queries, struct query *query, __u64 *deadline, __u64 *now)
{
	if (*deadline < *now)
		bpf_map_delete_elem(queries, query);
	return NEXT;
}

// Returns whether there is room for the loaded query. A retransmission takes the place of its original.
__noinline int remember_query(struct link *link)
{
	struct message *m = this_message();
	__u64 now = bpf_ktime_get_ns(), deadline = now + QUERY_LIFETIME;
	__u32 sandbox = link ? link->sandbox : 0;
	void *queries = bpf_map_lookup_elem(&query_tables, &sandbox);

	if (!m || !link || !queries)
		return false;
	if (!bpf_map_update_elem(queries, &m->query, &deadline, BPF_ANY))
		return true;
	// Unanswered queries stay until their room is needed.
	if (!spend(&link->sweep_clock, SWEEPS_PER_SECOND))
		return false;
	bpf_for_each_map_elem(queries, forget_if_late, &now, 0);
	return !bpf_map_update_elem(queries, &m->query, &deadline, BPF_ANY);
}

// Returns whether the loaded answer is awaited. Of two copies, only one can delete the entry.
static __always_inline bool claim_query(__u32 sandbox, struct message *m)
{
	void *queries = bpf_map_lookup_elem(&query_tables, &sandbox);
	__u64 *deadline = queries ? bpf_map_lookup_elem(queries, &m->query) : NULL;

	return deadline && *deadline >= bpf_ktime_get_ns() && !bpf_map_delete_elem(queries, &m->query);
}
