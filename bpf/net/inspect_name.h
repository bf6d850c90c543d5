// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Reads the name in a message, and tells names from addresses.
#pragma once

#include <bpf/bpf_endian.h>

#include "inspect_state.h"

#define LONGEST_LABEL 63

static __always_inline bool is_digit(__u8 c)
{
	return c >= '0' && c <= '9';
}

static __always_inline __u8 to_lower(__u8 c)
{
	return c >= 'A' && c <= 'Z' ? c + 'a' - 'A' : c;
}

static __always_inline bool is_letter(__u8 c)
{
	return to_lower(c) >= 'a' && to_lower(c) <= 'z';
}

// The compiler would drop a bound that the verifier needs.
static __always_inline __u8 *letter_at(struct name *name, __u64 at)
{
	barrier_var(at);
	return &name->text[at < MAX_NAME_LEN ? at : MAX_NAME_LEN];
}

// A message that gives its name twice must give the same one.
static __always_inline bool append(struct name_reader *r, __u8 c)
{
	__u32 at = r->spelled++;

	if (at >= MAX_NAME_LEN)
		return false;
	if (r->named)
		return *letter_at(&r->name, at) == c;
	*letter_at(&r->name, at) = c;
	return true;
}

// Takes the next byte of a name. A dot is held back until a label follows it.
__noinline int spell(struct name_reader *r, __u8 c)
{
	if (!r)
		return false;
	if (c == '.') {
		if (!r->label)
			return false;
		r->label = 0;
		return true;
	}
	if (!is_letter(c) && !is_digit(c) && c != '-' && c != '_')
		return false;
	if (!r->label && r->spelled && !append(r, '.'))
		return false;
	return ++r->label <= LONGEST_LABEL && append(r, to_lower(c));
}

static __always_inline bool end_name(struct name_reader *r)
{
	if (!r->spelled || (r->named && r->spelled != r->name.len))
		return false;
	r->name.len = r->spelled;
	r->named = true;
	r->spelled = r->label = 0;
	return true;
}

enum host_kind {
	HOST_NAME,
	HOST_IPV4,
	HOST_IPV6,
	HOST_AMBIGUOUS,
};

struct literal {
	struct address address;
	__u16 groups[8];
	__u32 count;  // of finished groups or labels
	__u32 gap;    // 1 + how many groups precede "::"
	__u32 value;  // of the one being read
	__u32 digits; // its length
	__u8 previous;
	__u8 wordy; // the label is no number
	__u8 hex;
	__u8 invalid;
};

static __always_inline int hex_value(__u8 c)
{
	return is_digit(c) ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static __always_inline void end_octet(struct literal *l)
{
	if (l->wordy || l->hex || l->value > 255)
		l->invalid = true;
	l->address.words[0] = l->address.words[0] << 8 | l->value;
	l->count++;
}

__noinline int read_dotted(struct literal *l, __u8 c)
{
	if (!l)
		return 0;
	if (c == '.') {
		end_octet(l);
		l->value = l->digits = l->wordy = l->hex = 0;
		return 0;
	}
	// After a leading zero, a number may be read as octal or hexadecimal.
	if (l->digits == 1 && l->previous == '0') {
		l->invalid = true;
		l->hex = c == 'x';
	}
	if (!is_digit(c) && !(l->hex && (l->digits == 1 || hex_value(c) >= 0)))
		l->wordy = true;
	if (++l->digits > 3)
		l->invalid = true;
	l->value = l->value * 10 + c - '0';
	l->previous = c;
	return 0;
}

static __always_inline void end_group(struct literal *l)
{
	l->groups[l->count++ & 7] = l->value;
	l->value = l->digits = 0;
}

// The reader has let only colons and hexadecimal digits through.
__noinline int read_colons(struct literal *l, __u8 c)
{
	if (!l)
		return 0;
	if (c != ':') {
		// One colon can't begin an address.
		if (++l->digits > 4 || (l->previous == ':' && !l->count && !l->gap))
			l->invalid = true;
		l->value = l->value << 4 | hex_value(c);
	} else if (l->digits) {
		end_group(l);
	} else if (l->previous == ':') {
		l->invalid |= l->gap != 0;
		l->gap = l->count + 1;
	}
	l->previous = c;
	return 0;
}

__noinline int place_group(struct literal *l, __u32 i)
{
	__u32 place;

	if (!l || i >= l->count)
		return 0;
	place = l->gap && i + 1 >= l->gap ? i + 8 - l->count : i;
	((__be16 *)&l->address)[place & 7] = bpf_htons(l->groups[i & 7]);
	return 0;
}

struct literal_loop {
	struct name_reader *reader;
	struct literal *literal;
};

static long read_literal(__u32 i, struct literal_loop *loop)
{
	__u8 c = *letter_at(&loop->reader->name, i);

	if (loop->reader->bracketed)
		read_colons(loop->literal, c);
	else
		read_dotted(loop->literal, c);
	return 0;
}

// Returns the enum host_kind of a whole name, and leaves any address in l, which starts zeroed. Resolvers
// take 0x7f.1 and 2130706433 for addresses, so only the plainest form may end in a number.
__noinline int classify(struct name_reader *r, struct literal *l)
{
	struct literal_loop loop = { r, l };

	if (!r || !l || bpf_loop(r->name.len, read_literal, &loop, 0) < 0)
		return HOST_AMBIGUOUS;
	if (!r->bracketed) {
		if (l->wordy)
			return HOST_NAME;
		end_octet(l);
		l->address.words[0] = bpf_htonl(l->address.words[0]);
		return l->invalid || l->count != 4 ? HOST_AMBIGUOUS : HOST_IPV4;
	}
	if (l->digits)
		end_group(l);
	else if (l->gap != l->count + 1)
		return HOST_AMBIGUOUS;
	if (l->invalid || (l->gap ? l->count > 7 : l->count != 8))
		return HOST_AMBIGUOUS;
	for (int i = 0; i < 8; i++)
		place_group(l, i);
	return HOST_IPV6;
}
