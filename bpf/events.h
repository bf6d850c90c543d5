// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The ring that every program reports through. The enforcer gives all objects the same two maps.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <bpf/bpf_helpers.h>

#include "types.h"

#define MAX_SANDBOXES 4096

char __license[] SEC("license") = "Dual BSD/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 24);
} events SEC(".maps");

// By sandbox number. User space adds the entry before anything can report.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct counts);
} counts SEC(".maps");

// Stamps and numbers a record before it is queued, so that a lost one is still counted.
static __always_inline struct counts *stamp(struct record_header *header)
{
	__u32 sandbox = header->sandbox;
	struct counts *c = bpf_map_lookup_elem(&counts, &sandbox);

	if (!c)
		return NULL;
	header->time = bpf_ktime_get_boot_ns();
	header->number = __sync_fetch_and_add(&c->generated, 1) + 1;
	return c;
}

// The ring's last quarter is kept for denials, so that a flood of allowed actions can't hide one.
static __always_inline bool has_room(const struct record_header *header)
{
	if (header->action >= ACTION_DENY)
		return true;
	return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) / 4 * 3;
}

// Queues the size bytes that start at header, whose time and number it fills in.
static __always_inline void emit(struct record_header *header, __u64 size)
{
	struct counts *c = stamp(header);

	if (c && (!has_room(header) || bpf_ringbuf_output(&events, header, size, 0)))
		__sync_fetch_and_add(&c->dropped, 1);
}
