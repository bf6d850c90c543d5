// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Verdicts: reading them from a table, ranking them, and carrying them out.
#pragma once

#include "state.h"

// A table's decision cell, with a reason in a byte that the table leaves zero:
// action (0 allow, 1 deny, 2 kill) | marks << 8 | reason << 16 | rule << 32.
typedef __u64 verdict_t;

#define ALLOWED 0
#define DENIED 1
#define KILLED 2
#define denied_for(reason) (DENIED | (verdict_t)(reason) << 16)

static __always_inline __u8 action_of(verdict_t v)
{
	return v;
}

static __always_inline bool marked(verdict_t v, enum table_mark mark)
{
	return (v >> 8) & mark;
}

static __always_inline __u32 rule_of(verdict_t v)
{
	return v >> 32;
}

static __always_inline bool blocks(verdict_t v)
{
	return action_of(v) != ALLOWED && !marked(v, MARK_AUDITED);
}

static __always_inline verdict_t because(verdict_t v, __u8 reason)
{
	return v | (verdict_t)reason << 16;
}

static __always_inline __u32 rank(verdict_t v)
{
	return action_of(v) + (blocks(v) ? KILLED : 0);
}

// Returns the verdict that does more, or a if they do the same.
static __always_inline verdict_t stronger(verdict_t a, verdict_t b)
{
	return rank(b) > rank(a) ? b : a;
}

// A place outside the table reads as a denial.
static __always_inline __u64 cell(void *table, __u32 place)
{
	__u64 *value = bpf_map_lookup_elem(table, &place);

	return value ? *value : DENIED;
}

// Writes v into a record's header, and sends the signal if v is an enforced kill. The caller still fails the
// operation: the signal arrives only when the system call returns.
static __always_inline void pronounce(struct record_header *header, verdict_t v)
{
	__u8 reason = v >> 16;

	header->action = ACTION_ALLOW + action_of(v);
	header->rule = rule_of(v);
	header->reason = reason ? reason : rule_of(v) ? REASON_RULE : REASON_NO_RULE;
	if (action_of(v) != ALLOWED && marked(v, MARK_AUDITED))
		header->flags |= RECORD_AUDITED;
	else if (action_of(v) == KILLED && bpf_send_signal(SIGKILL)) {
		header->action = ACTION_DENY;
		header->reason = REASON_KILL_FAILED;
	}
}
