// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The network programs' state. Each sandbox has terms and a flow table of
// its own, so its quota is its table's size and no sandbox can crowd another.
#pragma once

#include "../events.h"
#include "inspect_progress.h"
#include "types.h"

#define NS_PER_SECOND 1000000000ULL

// A link that is not here passes nothing.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4 * MAX_SANDBOXES);
	__type(key, struct link_key);
	__type(value, struct link_entry);
} links SEC(".maps");

static __always_inline struct link *find_link(const struct link_key *key)
{
	return bpf_map_lookup_elem(&links, key);
}

// Set when all is unloaded. A clsact filter whose namespace can't be found any more then passes everything.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} unloaded SEC(".maps");

struct schedule_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP | BPF_F_RDONLY_PROG);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct terms));
};

// By sandbox number. A schedule is frozen; any change replaces the reference.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct schedule_map);
} schedules SEC(".maps");

// By sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct account);
} accounts SEC(".maps");

struct diagram_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP | BPF_F_RDONLY_PROG);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct node));
};

// By the ID of the diagram's map. A diagram is frozen, and all terms with the same policy share it.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16 * MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct diagram_map);
} diagrams SEC(".maps");

// What an inspection found in a flow.
enum shown {
	SHOWN_NOTHING,
	SHOWN_NAME,
	SHOWN_TARGET,
};

struct flow {
	struct bpf_timer timer;
	__u64 deadline;
	__u64 digest; // of the policy that last judged it
	struct traffic traffic;
	__u32 sandbox;
	__u32 leaf;
	__u32 closed;	   // claimed by whoever reports the end
	__u32 fin_next[2]; // the sequence number after each direction's FIN
	__u8 fin_sent[2];
	__u8 fin_acknowledged[2];
	__u8 opener;	 // enum direction
	__u8 inspection; // enum inspection: what it was opened under
	__u8 inspecting; // the same, until the inspection is over
	__u8 shown;	 // enum shown
	__u8 relayed;	 // DNS over TCP, whose queries are judged and reported in its place
	__u8 confirmed;	 // the opener has acknowledged something, so a TCP handshake is over
	__u8 had_lane;
	__u8 reserved;
	struct progress progress;
	struct flow_key target; // what a proxy was asked for: the remote port, and the address if it has no name
	struct name name;	// empty if it has none
};

// Clang describes a type in full only if it is used by value.
const struct flow_key *flow_key_type __attribute__((unused));
const struct flow *flow_type __attribute__((unused));

// A map's timers run only while it is pinned or open in user space.
struct flow_map {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct flow_key);
	__type(value, struct flow);
};

// By sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct flow_map);
} flow_tables SEC(".maps");

// Others may fill only part of a sandbox's flow table, so that they can't shut off its own connections.
struct inbound_share {
	__s64 left;
};

// By sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct inbound_share);
} inbound_shares SEC(".maps");
