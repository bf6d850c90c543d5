// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What is kept while a flow's opening, its first ClientHello or request head, is inspected.
#pragma once

#include "../events.h"
#include "types.h"

// With this, an entry fits the kernel's allocations of 16 KiB.
#define MAX_OPENING (15 * 1024)
// Bytes are copied so many at a time.
#define OPENING_CHUNK 256

enum outcome {
	INCOMPLETE,
	COMPLETE,
	UNREADABLE,
};

struct tls_reader {
	__u32 header;	   // how many bytes of a record's header have been read
	__u32 record_left; // of its body
	__u32 hello_left;
	__u32 skip; // bytes of no interest, before the field
	__u32 field;
	__u32 digits; // bytes of the field so far
	__u32 value;
	__u32 extension_type;
	__u32 extension_len;
};

struct http_reader {
	__u64 word; // the last eight bytes of a token
	__u32 word_len;
	__u32 state;
	__u32 port; // the one being read
	__u8 in_header;
	__u8 has_host;
};

// A parser that takes a message a byte at a time. It starts zeroed.
struct name_reader {
	union {
		struct tls_reader tls;
		struct http_reader http;
	};
	__u32 outcome;
	__u32 spelled; // bytes of the name so far
	__u32 label;   // and of its last label
	__u16 port;    // 0 if none was given
	__u8 named;    // the name is whole
	__u8 bracketed;
	struct name name;
};

enum ownership {
	UNOWNED,
	OWNED,
	DISCARDED,
};

// It exists from a message's first byte until the server has acknowledged its last.
struct opening {
	__u32 ownership;
	__u32 start;
	struct flow_key key;
	__u32 len;    // of the bytes that were passed
	__u32 cursor; // the next for the reader
	struct name_reader reader;
	__u8 bytes[MAX_OPENING + OPENING_CHUNK];
};

struct opening_map {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(struct flow_key));
	__uint(value_size, sizeof(struct opening));
};

// By sandbox number.
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__array(values, struct opening_map);
} opening_tables SEC(".maps");

// A deleted entry's memory is reused at once, so one that another processor is
// working on is only marked, and that processor deletes it.
static __always_inline void discard_opening(__u32 sandbox, const struct flow_key *key)
{
	void *table = bpf_map_lookup_elem(&opening_tables, &sandbox);
	struct opening *o = table ? bpf_map_lookup_elem(table, key) : NULL;

	if (o && __sync_lock_test_and_set(&o->ownership, DISCARDED) == UNOWNED)
		bpf_map_delete_elem(table, key);
}
