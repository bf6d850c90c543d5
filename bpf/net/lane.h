// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// A lane lets the plain segments of a busy TCP flow pass with no hash lookup. Bulk
// traffic empties the processor's caches between packets, so each lookup costs misses.
//
// A lane is open for one tick of the coarse clock. The next segment goes the whole
// way, and opens it again. So after any change, one tick ends all that was allowed before.
#pragma once

#include "maps.h"
#include "packet.h"

#define LANE_BITS 11
#define CACHE_LINE 64
// Set in a lane's tick while it changes hands.
#define LANE_BUSY (1ULL << 63)
// How long a lane stays shut before another flow may take it. No program is still reading it by then.
#define LANE_REST NS_PER_SECOND
#define LANE_BYTES_BITS 40

// What one direction of a lane has carried. Each has a cache line, as they run on different processors.
struct lane_side {
	__u64 carried; // packets << LANE_BYTES_BITS | bytes
	// These are set only on the sandbox's side.
	__u32 sandbox;
	__u8 mac[6];
	__u8 metered; // what the sandbox sends goes the whole way, to be counted
	__u8 reserved[CACHE_LINE - 19];
};

struct lane {
	__u64 tick;
	struct link_key link; // with no cookie once the flow is closing
	struct flow_key flow;
	struct lane_side sides[2];
};

// All sandboxes share these. A flow that finds its lane taken is only slower.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE); // aligns the values
	__uint(max_entries, 1 << LANE_BITS);
	__type(key, __u32);
	__type(value, struct lane);
} lanes SEC(".maps");

static __always_inline struct lane *lane_for(const struct flow_key *f)
{
	__u32 mixed = (f->local_port << 16 | f->remote_port) ^ f->local.words[0] ^ f->local.words[3] ^
		      (f->remote.words[0] ^ f->remote.words[3]) * 31;
	__u32 place = mixed * 0x9e3779b1U >> (32 - LANE_BITS);

	return bpf_map_lookup_elem(&lanes, &place);
}

static __always_inline bool same_flow(const struct flow_key *a, const struct flow_key *b)
{
	return a->local_port == b->local_port && a->remote_port == b->remote_port && a->ipv6 == b->ipv6 &&
	       same_address(&a->local, &b->local) && same_address(&a->remote, &b->remote);
}

// Moves what a lane has carried to its flow's counts.
static __always_inline void settle_lane(struct lane *lane, struct flow *flow)
{
	for (int d = FROM_SANDBOX; d <= TO_SANDBOX; d++) {
		__u64 carried = __sync_lock_test_and_set(&lane->sides[d].carried, 0);

		if (!flow)
			continue;
		__sync_fetch_and_add(&flow->traffic.bytes[d], carried & ((1ULL << LANE_BYTES_BITS) - 1));
		__sync_fetch_and_add(&flow->traffic.packets[d], carried >> LANE_BYTES_BITS);
	}
}

// Sends the rest of a flow the whole way, and makes its counts exact.
static __always_inline void leave_lane(const struct flow_key *key, struct flow *flow)
{
	struct lane *lane = flow->had_lane ? lane_for(key) : NULL;

	if (!lane || lane->sides[FROM_SANDBOX].sandbox != flow->sandbox || !same_flow(&lane->flow, key))
		return;
	lane->link.namespace_cookie = 0;
	settle_lane(lane, flow);
}
