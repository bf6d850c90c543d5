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

// How much of the ring's reserve a sandbox holds, or up to twice that. Races between CPUs make it a little inexact.
static __always_inline __u64 reserve_held(struct counts *c)
{
	__u64 consumed = bpf_ringbuf_query(&events, BPF_RB_CONS_POS);

	if (consumed >= c->mark) {
		c->earlier = consumed > c->last ? 0 : c->recent;
		c->recent = 0;
		c->mark = bpf_ringbuf_query(&events, BPF_RB_PROD_POS);
	}
	return c->earlier + c->recent;
}

// The ring's last quarter is a reserve. A sandbox may hold half as much of it as is still free, so one that floods
// always leaves room for the others. Allowed actions get far less, so that they can't hide a denial.
static __always_inline bool has_room(struct counts *c, const struct record_header *header, __u64 size)
{
	__u64 ring = bpf_ringbuf_query(&events, BPF_RB_RING_SIZE);
	__s64 share = ring - bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) - size;

	if (share >= (__s64)(ring / 4))
		return true;
	if (header->action < ACTION_DENY)
		share = (share - (__s64)(ring / 8)) >> 3;
	if ((__s64)reserve_held(c) * 2 > share)
		return false;
	__sync_fetch_and_add(&c->recent, size);
	c->last = bpf_ringbuf_query(&events, BPF_RB_PROD_POS);
	return true;
}

// Queues the size bytes that start at header, whose time and number it fills in.
static __always_inline void emit(struct record_header *header, __u64 size)
{
	struct counts *c = stamp(header);

	if (c && (!has_room(c, header, size) || bpf_ringbuf_output(&events, header, size, 0)))
		__sync_fetch_and_add(&c->dropped, 1);
}
