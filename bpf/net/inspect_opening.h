// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Gathers a flow's opening from its segments, and has it read. The loops keep
// their state in the opening, where the verifier doesn't follow it.
#pragma once

#include <linux/errno.h>

#include "http.h"
#include "inspect_stream.h"
#include "tls.h"

// What a new entry is copied from. Only its key and start are ever written.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct opening));
} blank_opening SEC(".maps");

// Returns 0 or a negative errno. On Linux 6.1 only the low half of the helper's result is right.
static __always_inline int add_opening(void *table, const struct flow_key *key, __u32 start)
{
	__u32 zero = 0;
	struct opening *blank = bpf_map_lookup_elem(&blank_opening, &zero);

	if (!blank)
		return -ENOMEM;
	blank->key = *key;
	blank->start = start;
	return bpf_map_update_elem(table, key, blank, BPF_NOEXIST);
}

static __always_inline void release_opening(void *table, struct opening *o)
{
	if (__sync_val_compare_and_swap(&o->ownership, OWNED, UNOWNED) == DISCARDED)
		bpf_map_delete_elem(table, &o->key);
}

// Returns a flow's opening for this processor alone, or NULL.
static __always_inline struct opening *own_opening(void *table, const struct flow_key *key, __u32 start)
{
	struct opening *o = bpf_map_lookup_elem(table, key);

	if (!o || __sync_val_compare_and_swap(&o->ownership, UNOWNED, OWNED) != UNOWNED)
		return NULL;
	// Its memory may have gone to another flow since it was looked up.
	if (o->start == start && bpf_map_lookup_elem(table, key) == o)
		return o;
	release_opening(table, o);
	return NULL;
}

// The compiler would drop a bound that the verifier needs.
static __always_inline __u8 *byte_at(struct opening *o, __u64 at)
{
	barrier_var(at);
	return &o->bytes[at < MAX_OPENING ? at : MAX_OPENING];
}

// A run of bytes that is both in a frame and in an opening.
struct run {
	struct __sk_buff *skb;
	struct opening *opening;
	__u32 from, to, len;
	enum inspection kind;
	bool failed;
};

static long compare_byte(__u32 i, struct run *run)
{
	__u8 c;

	if (load(run->skb, run->from + i, &c) && c == *byte_at(run->opening, run->to + i))
		return 0;
	run->failed = true;
	return 1;
}

static long copy_chunk(__u32 i, struct run *run)
{
	__u32 done = i * OPENING_CHUNK;
	__u64 last = run->len - done - 1;

	barrier_var(last);
	if (last >= OPENING_CHUNK)
		last = OPENING_CHUNK - 1;
	if (!bpf_skb_load_bytes(run->skb, run->from + done, byte_at(run->opening, run->to + done), last + 1))
		return 0;
	run->failed = true;
	return 1;
}

// Reports whether there is more to read.
__noinline int read_on(struct opening *o, enum inspection kind)
{
	__u8 c;

	if (!o || o->cursor >= o->len)
		return false;
	if (kind == INSPECT_TLS)
		o->cursor += skip_tls(&o->reader.tls, o->len - o->cursor);
	c = *byte_at(o, o->cursor++);
	o->reader.outcome =
		kind == INSPECT_TLS ? read_tls(&o->reader, c) : read_http(&o->reader, c, kind == INSPECT_CONNECT);
	return o->reader.outcome == INCOMPLETE;
}

static long read_byte(__u32 i, struct run *run)
{
	int more = read_on(run->opening, run->kind);

	// The verifier must see that this returns 0 or 1.
	barrier_var(more);
	return more ? 0 : 1;
}

static __always_inline __u32 least(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

// Adds a segment to an opening, and returns an enum handling: SEGMENT_READ if the reader has news.
__noinline int gather(struct __sk_buff *skb, struct opening *o, const struct packet *p, enum inspection kind)
{
	struct run run = { .skb = skb, .opening = o, .kind = kind };
	__u32 offset, len;

	if (!o || !p)
		return SEGMENT_DROP;
	offset = bpf_ntohl(p->tcp.sequence) - o->start;
	if (offset > o->len || o->reader.outcome == UNREADABLE)
		return SEGMENT_DROP;
	// A sender that lent its pages to the packet can still write to them. This takes a copy.
	len = least(payload_len(p), MAX_OPENING - offset);
	if (bpf_skb_pull_data(skb, payload_at(p) + len))
		return SEGMENT_DROP;

	// The first copy of a byte may have been lost on its way, so every copy must be the same.
	run.from = payload_at(p);
	run.to = offset;
	run.len = least(len, o->len - offset);
	if (bpf_loop(run.len, compare_byte, &run, 0) < 0 || run.failed)
		return SEGMENT_DROP;
	if (o->reader.outcome == COMPLETE) {
		// A FIN inside a name would leave another name.
		if (p->tcp.flags & TCP_FIN && offset + payload_len(p) < o->len)
			return SEGMENT_DROP;
		return kind == INSPECT_CONNECT && payload_len(p) > run.len ? SEGMENT_DROP : SEGMENT_PASS;
	}

	run.from += run.len;
	run.to += run.len;
	run.len = len - run.len;
	if (bpf_loop((run.len + OPENING_CHUNK - 1) / OPENING_CHUNK, copy_chunk, &run, 0) < 0 || run.failed)
		return SEGMENT_DROP;
	o->len += run.len;
	bpf_loop(run.len, read_byte, &run, 0);

	if (o->reader.outcome == COMPLETE) {
		o->len = o->cursor;
		// What follows a CONNECT is another request, unless the proxy agrees to it.
		if (kind == INSPECT_CONNECT && offset + payload_len(p) > o->len)
			o->reader.outcome = UNREADABLE;
	} else if (o->cursor != o->len || o->len == MAX_OPENING || p->tcp.flags & TCP_FIN) {
		o->reader.outcome = UNREADABLE;
	}
	return SEGMENT_READ;
}
