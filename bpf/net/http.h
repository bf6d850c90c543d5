// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Finds the host in the head of an HTTP/1 request. Servers are lenient in
// different ways, so only what all of them read alike is accepted.
#pragma once

#include "inspect_name.h"

enum http_state {
	METHOD,
	TARGET,
	SCHEME,
	PATH,
	VERSION,
	LINE_FEED,
	FIELD_NAME,
	FIELD_VALUE,
	ZERO_VALUE,
	AFTER_HOST,
	LAST_LINE_FEED,
	// The parts of an authority:
	BEFORE_HOST,
	HOST,
	BRACKETED_HOST,
	AFTER_BRACKET,
	PORT,
};

// A word is known by its length and its last eight bytes. The compiler reduces the text to two constants.
static __always_inline bool word_is(const struct http_reader *h, const char *text)
{
	__u32 len = __builtin_strlen(text);
	__u64 tail = 0;

#pragma unroll
	for (__u32 back = 0; back < sizeof(tail); back++)
		if (back < len)
			tail |= (__u64)text[len - 1 - back] << 8 * back;
	return h->word_len == len && h->word == tail;
}

static __always_inline bool extend_word(struct http_reader *h, __u8 c)
{
	h->word = h->word << 8 | c;
	h->word_len++;
	return true;
}

static __always_inline bool enter(struct http_reader *h, enum http_state state)
{
	h->state = state;
	h->word = h->word_len = 0;
	return true;
}

static __always_inline bool is_blank(__u8 c)
{
	return c == ' ' || c == '\t';
}

static __always_inline bool is_visible(__u8 c)
{
	return c > ' ' && c != 0x7f;
}

static __always_inline bool is_token(__u8 c)
{
	return is_letter(c) || is_digit(c) || c == '!' || (c >= '#' && c <= '\'') || c == '*' || c == '+' || c == '-' ||
	       c == '.' || (c >= '^' && c <= '`') || c == '|' || c == '~';
}

// Takes the byte that follows an authority.
static __always_inline bool end_authority(struct name_reader *r, __u8 c, bool connect)
{
	struct http_reader *h = &r->http;

	if (h->state == PORT) {
		if (!h->port || (r->port && r->port != h->port))
			return false;
		r->port = h->port;
		h->port = 0;
	}
	if (!end_name(r))
		return false;
	if (h->in_header)
		return c == '\r' ? enter(h, LINE_FEED) : is_blank(c) && enter(h, AFTER_HOST);
	if (c == ' ')
		return (r->port || !connect) && enter(h, VERSION);
	return !connect && (c == '/' || c == '?') && enter(h, PATH);
}

__noinline int read_authority(struct name_reader *r, __u8 c, bool connect)
{
	struct http_reader *h;

	if (!r)
		return false;
	h = &r->http;
	switch (h->state) {
	case BEFORE_HOST:
		if (h->in_header && is_blank(c))
			return true;
		if (r->named && r->bracketed != (c == '['))
			return false;
		r->bracketed = c == '[';
		return c == '[' ? enter(h, BRACKETED_HOST) : spell(r, c) && enter(h, HOST);
	case BRACKETED_HOST:
		if (c == ']')
			return enter(h, AFTER_BRACKET);
		return (c == ':' || hex_value(to_lower(c)) >= 0) && append(r, to_lower(c));
	case PORT:
		if (!is_digit(c))
			break;
		h->port = h->port * 10 + c - '0';
		return h->port && h->port <= 0xffff;
	default:
		if (c == ':')
			return enter(h, PORT);
		if (h->state == HOST && is_visible(c) && c != '/' && c != '?')
			return spell(r, c);
	}
	return end_authority(r, c, connect);
}

static __always_inline bool end_field_name(struct http_reader *h, bool connect)
{
	if (word_is(h, "host")) {
		h->in_header = true;
		return !h->has_host++ && enter(h, BEFORE_HOST);
	}
	// A body would move the start of the request that follows a failed CONNECT.
	if (connect && word_is(h, "content-length"))
		return enter(h, ZERO_VALUE);
	return h->word_len && !(connect && word_is(h, "transfer-encoding")) && enter(h, FIELD_VALUE);
}

static __always_inline bool take_head_byte(struct name_reader *r, __u8 c, bool connect)
{
	struct http_reader *h = &r->http;

	switch (h->state) {
	case METHOD:
		if (c == ' ')
			return h->word_len && word_is(h, "CONNECT") == connect &&
			       enter(h, connect ? BEFORE_HOST : TARGET);
		return ((c >= 'A' && c <= 'Z') || c == '-' || c == '_') && extend_word(h, c);
	case TARGET:
		if (c == ' ')
			return h->word_len && enter(h, VERSION);
		if (h->word_len)
			return false;
		if (c == '/')
			return enter(h, PATH);
		return (c == '*' || enter(h, SCHEME)) && extend_word(h, to_lower(c));
	case SCHEME:
		extend_word(h, to_lower(c));
		return word_is(h, "http://") ? enter(h, BEFORE_HOST) : h->word_len < sizeof("http://") - 1;
	case PATH:
		return c == ' ' ? enter(h, VERSION) : is_visible(c);
	case VERSION:
		if (c == '\r')
			return (word_is(h, "HTTP/1.1") || word_is(h, "HTTP/1.0")) && enter(h, LINE_FEED);
		return h->word_len < sizeof("HTTP/1.1") - 1 && extend_word(h, c);
	case LINE_FEED:
		return c == '\n' && enter(h, FIELD_NAME);
	case FIELD_NAME:
		if (c == '\r')
			return !h->word_len && enter(h, LAST_LINE_FEED);
		return c == ':' ? end_field_name(h, connect) : is_token(c) && extend_word(h, to_lower(c));
	case FIELD_VALUE:
		return c == '\r' ? enter(h, LINE_FEED) : is_visible(c) || is_blank(c);
	case ZERO_VALUE:
		return c == '\r' ? enter(h, LINE_FEED) : c == '0' || is_blank(c);
	case AFTER_HOST:
		return c == '\r' ? enter(h, LINE_FEED) : is_blank(c);
	}
	return read_authority(r, c, connect);
}

// Takes the next byte of a stream, and returns an enum outcome. The method must be CONNECT if connect is set, and else
// not.
__noinline int read_http(struct name_reader *r, __u8 c, bool connect)
{
	if (!r)
		return UNREADABLE;
	if (r->http.state == LAST_LINE_FEED)
		return c == '\n' && r->named ? COMPLETE : UNREADABLE;
	return take_head_byte(r, c, connect) ? INCOMPLETE : UNREADABLE;
}
