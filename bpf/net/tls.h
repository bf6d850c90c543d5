// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Finds the server name in a ClientHello, however it is cut into records.
#pragma once

#include "inspect_name.h"

#define TLS_HANDSHAKE 22
#define TLS_MAJOR_VERSION 3
#define TLS_CLIENT_HELLO 1
#define TLS_SERVER_NAME 0
#define TLS_HOST_NAME 0
#define TLS_VERSION_AND_RANDOM (2 + 32)
#define TLS_MAX_SESSION_ID 32

// All but the last are numbers.
enum hello_field {
	HELLO_TYPE,
	SESSION_ID_LEN,
	COMPRESSIONS_LEN,
	NAME_TYPE,
	// Two bytes:
	CIPHERS_LEN,
	EXTENSIONS_LEN,
	EXTENSION_TYPE,
	EXTENSION_LEN,
	NAMES_LEN,
	NAME_LEN,
	// Three:
	HELLO_LEN,
	NAME_TEXT,
};

static __always_inline __u32 width_of(enum hello_field field)
{
	return field < CIPHERS_LEN ? 1 : field < HELLO_LEN ? 2 : 3;
}

static __always_inline bool expect(struct tls_reader *t, __u32 skip, enum hello_field field)
{
	t->skip = skip;
	t->field = field;
	return skip <= t->hello_left;
}

static __always_inline bool take_number(struct name_reader *r, __u32 value)
{
	struct tls_reader *t = &r->tls;

	switch (t->field) {
	case HELLO_TYPE:
		return value == TLS_CLIENT_HELLO && expect(t, 0, HELLO_LEN);
	case HELLO_LEN:
		t->hello_left = value;
		return value <= MAX_OPENING && expect(t, TLS_VERSION_AND_RANDOM, SESSION_ID_LEN);
	case SESSION_ID_LEN:
		return value <= TLS_MAX_SESSION_ID && expect(t, value, CIPHERS_LEN);
	case CIPHERS_LEN:
		return value % 2 == 0 && expect(t, value, COMPRESSIONS_LEN);
	case COMPRESSIONS_LEN:
		return expect(t, value, EXTENSIONS_LEN);
	case EXTENSIONS_LEN:
		return value == t->hello_left && expect(t, 0, EXTENSION_TYPE);
	case EXTENSION_TYPE:
		t->extension_type = value;
		return expect(t, 0, EXTENSION_LEN);
	case EXTENSION_LEN:
		if (t->extension_type != TLS_SERVER_NAME)
			return expect(t, value, EXTENSION_TYPE);
		t->extension_len = value;
		return !r->named && expect(t, 0, NAMES_LEN);
	// The list must hold one name and nothing else.
	case NAMES_LEN:
		return value + 2 == t->extension_len && expect(t, 0, NAME_TYPE);
	case NAME_TYPE:
		return value == TLS_HOST_NAME && expect(t, 0, NAME_LEN);
	case NAME_LEN:
		if (!value || value + 5 != t->extension_len)
			return false;
		t->extension_len = value;
		return expect(t, 0, NAME_TEXT);
	}
	return false;
}

static __always_inline bool take_hello_byte(struct name_reader *r, __u8 c)
{
	struct tls_reader *t = &r->tls;
	__u32 value;

	if (t->skip) {
		t->skip--;
		return true;
	}
	if (t->field == NAME_TEXT)
		return spell(r, c) && (--t->extension_len || (end_name(r) && expect(t, 0, EXTENSION_TYPE)));
	value = t->value = t->value << 8 | c;
	if (++t->digits < width_of(t->field))
		return true;
	t->value = t->digits = 0;
	return take_number(r, value);
}

static __always_inline bool take_record_header_byte(struct tls_reader *t, __u8 c)
{
	switch (t->header++) {
	case 0:
		return c == TLS_HANDSHAKE;
	case 1:
		return c == TLS_MAJOR_VERSION;
	case 2:
		return true;
	case 3:
		t->record_left = c << 8;
		return true;
	}
	t->record_left |= c;
	t->header = 0;
	return t->record_left && t->record_left <= MAX_OPENING;
}

// Takes the next byte of a stream, and returns an enum outcome.
__noinline int read_tls(struct name_reader *r, __u8 c)
{
	struct tls_reader *t;
	bool last;

	if (!r)
		return UNREADABLE;
	t = &r->tls;
	if (t->header || !t->record_left)
		return take_record_header_byte(t, c) ? INCOMPLETE : UNREADABLE;
	t->record_left--;
	last = t->hello_left && !--t->hello_left;
	if (!take_hello_byte(r, c))
		return UNREADABLE;
	if (!last)
		return INCOMPLETE;
	return r->named && t->field == EXTENSION_TYPE && !t->digits && !t->record_left ? COMPLETE : UNREADABLE;
}

// Passes over bytes of no interest, of which so many are at hand, and returns
// how many. It leaves at least one of them for read_tls.
static __always_inline __u32 skip_tls(struct tls_reader *t, __u32 available)
{
	__u32 n = t->skip < t->record_left ? t->skip : t->record_left;

	if (n > available)
		n = available;
	if (t->header || !n--)
		return 0;
	t->skip -= n;
	t->record_left -= n;
	t->hello_left -= n;
	return n;
}
