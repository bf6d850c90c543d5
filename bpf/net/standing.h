// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What holds for a sandbox at this moment. It is read once for a packet, so one
// policy gives all of that packet's verdicts, and the tag of its records.
#pragma once

#include "maps.h"
#include "packet.h"

struct standing {
	__u64 tick; // of the coarse clock, read before the rest
	__u64 digest;
	__u64 max_bytes;
	__u32 sandbox;
	__u32 diagram;
	__u32 tag;
	__u8 refusal; // the enum reason for which nothing may pass, or 0
	__u8 metered;
};

static __always_inline struct account *account_of(__u32 sandbox)
{
	return bpf_map_lookup_elem(&accounts, &sandbox);
}

// User space keeps a diagram until no packet can still be reading terms that name it.
static __always_inline void *diagram_of(const struct standing *s)
{
	__u32 id = s ? s->diagram : 0;

	return bpf_map_lookup_elem(&diagrams, &id);
}

// Returns whether the sandbox has terms. One without them has ended.
__noinline int find_standing(__u32 sandbox, struct standing *s)
{
	__u64 tick = bpf_ktime_get_coarse_ns(), now = 0;
	__u32 key = sandbox;
	void *schedule = bpf_map_lookup_elem(&schedules, &key);
	struct account *account;
	struct terms *t = NULL;

	if (!s || !schedule)
		return false;
	for (int i = 0; i < MAX_TERMS; i++) {
		key = i;
		t = bpf_map_lookup_elem(schedule, &key);
		if (!t)
			return false;
		if (!i && t->until | t->deadline)
			now = bpf_ktime_get_boot_ns();
		if (!t->until || now < t->until)
			break;
	}
	// The memory of a replaced entry is reused at once, perhaps for another sandbox's.
	if (t->sandbox != sandbox)
		return false;
	*s = (struct standing){ tick, t->digest, t->max_bytes, sandbox, t->diagram, t->tag, 0, t->metered };
	if (t->isolated) {
		s->refusal = REASON_ISOLATED;
	} else if (t->deadline && now >= t->deadline) {
		s->refusal = REASON_DEADLINE;
	} else if (t->max_bytes) {
		account = account_of(sandbox);
		if (!account || account->exhausted == t->max_bytes)
			s->refusal = REASON_BYTE_LIMIT;
	}
	return true;
}

// The IP bytes that a packet is on the wire, where each segment of a batch has headers of its own.
static __always_inline __u64 wire_bytes(struct __sk_buff *skb, const struct packet *p)
{
	__u32 payload = p->transport + (p->flow.protocol == PROTO_TCP ? tcp_header_len(p) : sizeof(struct udp));
	__u32 size = skb->gso_size;

	if (!size || p->end <= payload)
		return p->len;
	return p->len + (__u64)((p->end - payload - 1) / size) * (payload - ETH_LEN);
}

__noinline int charge(struct __sk_buff *skb, struct standing *s, const struct packet *p)
{
	struct account *account = s ? account_of(s->sandbox) : NULL;
	__u64 bytes;

	if (!account || !p)
		return false;
	bytes = wire_bytes(skb, p);
	if (__sync_fetch_and_add(&account->claimed, bytes) + bytes > s->max_bytes && s->max_bytes) {
		__sync_fetch_and_add(&account->claimed, -bytes);
		account->exhausted = s->max_bytes;
		s->refusal = REASON_BYTE_LIMIT;
		return false;
	}
	__sync_fetch_and_add(&account->sent, bytes);
	return true;
}

// Counts a packet that is about to leave the sandbox. If it doesn't fit the limit, the standing becomes a refusal.
static __always_inline bool affords(struct __sk_buff *skb, struct standing *s, const struct packet *p)
{
	return !s->metered || charge(skb, s, p);
}
