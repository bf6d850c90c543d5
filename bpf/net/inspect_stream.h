// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Follows TCP closely enough that the server gets the bytes that were inspected, and no others in their place.
#pragma once

#include "inspect_progress.h"
#include "packet.h"

#define TCP_URG 0x20
// The largest window. A sequence number further ahead than this is behind.
#define TCP_HORIZON (1U << 30)

enum handling {
	SEGMENT_PASS,
	SEGMENT_DROP,
	SEGMENT_READ,	 // it is part of the opening
	SEGMENT_FOREIGN, // it begins another connection
};

static __always_inline __u32 payload_at(const struct packet *p)
{
	return p->transport + tcp_header_len(p);
}

static __always_inline __u32 payload_len(const struct packet *p)
{
	return p->end - payload_at(p);
}

static __always_inline enum handling follow_syn(struct progress *g, const struct packet *p)
{
	__u32 start = bpf_ntohl(p->tcp.sequence) + 1;

	if (!is_syn(p) || tcp_next(p) != start)
		return SEGMENT_DROP;
	if (__sync_val_compare_and_swap(&g->phase, PHASE_NEW, PHASE_CALLING) == PHASE_NEW)
		g->start = start;
	return g->start == start ? SEGMENT_PASS : SEGMENT_FOREIGN;
}

// Returns the enum handling of a segment from the sandbox.
__noinline int follow_client(struct progress *g, const struct packet *p, bool proxy)
{
	__u32 offset, len, phase;

	// A server takes an urgent byte out of the stream.
	if (!g || !p || p->tcp.flags & TCP_URG)
		return SEGMENT_DROP;
	if (p->tcp.flags & TCP_SYN)
		return follow_syn(g, p);
	// A server that uses SYN cookies would take any other number for the end of another handshake.
	phase = g->phase;
	if (phase < PHASE_ESTABLISHED || !(p->tcp.flags & TCP_ACK) ||
	    bpf_ntohl(p->tcp.acknowledged) - g->server_start > g->server_next - g->server_start)
		return SEGMENT_DROP;
	if (!payload_len(p) && !(p->tcp.flags & TCP_FIN))
		return SEGMENT_PASS;

	// A FIN counts as data: a server keeps an early one, and takes it for the end of whatever then reaches it.
	offset = bpf_ntohl(p->tcp.sequence) - g->start;
	len = g->end - g->start;
	if (offset > TCP_HORIZON)
		return SEGMENT_DROP;
	if (phase == PHASE_ESTABLISHED)
		return offset ? SEGMENT_DROP : payload_len(p) ? SEGMENT_READ : SEGMENT_PASS;
	if (phase == PHASE_READING || (phase == PHASE_PASSED && offset < len))
		return SEGMENT_READ;
	return !proxy || (offset == len && !payload_len(p)) ? SEGMENT_PASS : SEGMENT_DROP;
}

// Reports whether a segment from the server may pass. Only its answer to the SYN shows where it will begin to read.
__noinline int follow_server(struct progress *g, const struct packet *p)
{
	__u32 start;

	if (!g || !p || !(p->tcp.flags & TCP_ACK))
		return false;
	if (p->tcp.flags & TCP_SYN) {
		start = bpf_ntohl(p->tcp.sequence) + 1;
		if (g->phase != PHASE_CALLING)
			return g->phase != PHASE_NEW && g->server_start == start;
		if (bpf_ntohl(p->tcp.acknowledged) != g->start)
			return false;
		g->server_start = g->server_next = start;
		return __sync_val_compare_and_swap(&g->phase, PHASE_CALLING, PHASE_ESTABLISHED) == PHASE_CALLING;
	}
	if (g->phase >= PHASE_ESTABLISHED && tcp_next(p) - g->server_next < TCP_HORIZON)
		g->server_next = tcp_next(p);
	return true;
}

static __always_inline bool acknowledges_opening(const struct progress *g, const struct packet *p)
{
	return g->phase == PHASE_PASSED && !(p->tcp.flags & TCP_SYN) &&
	       bpf_ntohl(p->tcp.acknowledged) - g->end < TCP_HORIZON;
}

enum proxy_status {
	STATUS_UNKNOWN,
	STATUS_TUNNEL,
	STATUS_FAILED,
};

// Looks for a proxy's answer to CONNECT in a segment, and returns an enum proxy_status.
__noinline int read_status(struct __sk_buff *skb, struct progress *g, const struct packet *p)
{
	static const char success[] = "HTTP/1.? 2";

	if (!g || !p)
		return STATUS_UNKNOWN;
	for (__u32 i = 0; i < sizeof(success) - 1; i++) {
		__u32 offset = g->status + i - bpf_ntohl(p->tcp.sequence);
		__u8 c;

		if (i < g->status_matched)
			continue;
		if (offset >= payload_len(p) || !load(skb, payload_at(p) + offset, &c))
			return STATUS_UNKNOWN;
		if (success[i] != '?' && success[i] != c)
			return STATUS_FAILED;
		g->status_matched = i + 1;
	}
	return STATUS_TUNNEL;
}
