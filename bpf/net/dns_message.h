// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// What queries and answers have in common: the header, names and the question.
//
// A message is copied to a per-CPU buffer and read there. Loops keep their
// state there too, where the verifier doesn't follow it, so each body is checked
// once. Offsets are masked for the verifier's sake; the comparisons are the bounds.
#pragma once

#include "packet.h"

// The longest message that no IPv6 path has to fragment.
#define MAX_MESSAGE 1232
#define OFFSET_MASK 2047
#define MAX_LABEL 63
// The most compression pointers in one name, and CNAME records in one answer.
#define MAX_POINTERS 32
#define MAX_ALIASES 16
// More than fit in a message.
#define MAX_ADDRESSES 128

enum {
	DNS_RESPONSE = 0x8000,
	DNS_OPCODE = 0x7800,
	DNS_TRUNCATED = 0x0200,
	DNS_RECURSION_DESIRED = 0x0100,
	DNS_RECURSION_AVAILABLE = 0x0080,
	DNS_AUTHENTIC_DATA = 0x0020,
	DNS_CHECKING_DISABLED = 0x0010,
	DNS_RCODE = 0x000f,

	DNS_POINTER = 0xc0,
	CLASS_IN = 1,
};

enum rcode {
	RCODE_NO_ERROR,
	RCODE_FORMAT_ERROR,
	RCODE_SERVER_FAILURE,
	RCODE_NO_SUCH_NAME,
};

enum {
	TYPE_A = 1,
	TYPE_CNAME = 5,
	TYPE_AAAA = 28,
	TYPE_OPT = 41,
	TYPE_SVCB = 64,
	TYPE_HTTPS = 65,
	TYPE_FIRST_META = 128, // from here on are transfers, signatures and the like
	TYPE_ANY = 255,
};

struct dns_header {
	__be16 id;
	__be16 flags;
	__be16 questions;
	__be16 answers;
	__be16 authorities;
	__be16 additionals;
};

// What follows a record's name.
struct dns_fields {
	__be16 type;
	__be16 class;
	__be32 ttl;
	__be16 len;
} __attribute__((packed));

// An EDNS record, up to its options.
struct dns_opt {
	__u8 root;
	__be16 type;
	__be16 size;
	__be32 flags;
	__be16 len;
} __attribute__((packed));

// A name as on the wire, but uncompressed, in lower case and padded with zeros.
// Unlike dotted text, it is unambiguous whatever bytes its labels have.
union labels {
	__u8 bytes[256];
	__u64 words[32];
};

// A query that has gone out. An answer must match all of it.
struct query {
	struct flow_key flow;
	__be16 id;
	__u16 type;
	__u32 reserved;
	union labels name;
};

struct name_reader {
	union labels name;
	__u32 at;
	__u32 start; // of the run of labels that is being read
	__u32 limit; // which that run must end before
	__u32 end;   // past the name in its own place, once that is known
	__u32 len;
	__u32 left; // of the current label
	__u32 pointers;
	__u32 complete;
};

// A CNAME or an address in the answer section.
struct dns_record {
	__u16 owner; // an offset, as is data
	__u16 data;
	__u32 ttl;
	__u32 type;
};

struct message {
	struct udp udp; // of a message that is being written
	union {
		struct dns_header header;
		__u8 bytes[OFFSET_MASK + 1 + 32];
	};
	__u32 len;
	__u32 question_end; // 0 if there is no readable question
	__u32 class;
	__u32 has_opt;
	struct query query;
	struct name name; // the question's
	struct name_reader reader;

	// For answers.
	union labels canonical; // where the chain has led so far
	__u32 ttl;		// the least along it
	__u32 at;
	__u32 failed;
	__u32 alias_count;
	__u32 address_count;
	struct dns_record aliases[MAX_ALIASES];
	struct dns_record addresses[MAX_ADDRESSES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct message);
} messages SEC(".maps");

// What a bpf_loop body gets, which must be on the stack.
struct loop {
	struct message *message;
	__u32 sandbox;
};

enum {
	NEXT,
	STOP
};

static __always_inline struct message *this_message(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&messages, &zero);
}

static __always_inline void *bytes_at(struct message *m, __u32 at)
{
	barrier_var(at);
	return &m->bytes[at & OFFSET_MASK];
}

static __always_inline __u8 byte_at(struct message *m, __u32 at)
{
	return *(__u8 *)bytes_at(m, at);
}

static __always_inline __u16 short_at(struct message *m, __u32 at)
{
	return byte_at(m, at) << 8 | byte_at(m, at + 1);
}

// Copies in a datagram's message, or the start of one that is too long. A
// batch of datagrams is refused, as only its first would be read.
static __always_inline bool load_message(struct __sk_buff *skb, const struct packet *p, struct message *m)
{
	__u32 len = p->end - p->transport;
	__u64 copied;

	m->len = m->question_end = m->has_opt = m->query.type = m->name.len = 0;
	if (skb->gso_size || bpf_ntohs(p->udp.len) != len || len < sizeof(struct udp))
		return false;
	copied = m->len = len - sizeof(struct udp);
	barrier_var(copied);
	if (copied > MAX_MESSAGE)
		copied = MAX_MESSAGE;
	barrier_var(copied);
	return copied >= sizeof(m->header) &&
	       !bpf_skb_load_bytes(skb, p->transport + sizeof(struct udp), m->bytes, copied);
}

static long read_wire_byte(__u32 step, struct loop *loop)
{
	struct message *m = loop->message;
	struct name_reader *r = &m->reader;
	__u8 byte = byte_at(m, r->at);

	if (r->at++ >= r->limit)
		return STOP;
	if (r->left) {
		r->left--;
		if (byte >= 'A' && byte <= 'Z')
			byte += 'a' - 'A';
	} else if (byte >= DNS_POINTER) {
		__u32 target = (byte - DNS_POINTER) << 8 | byte_at(m, r->at);

		if (r->at >= r->limit || target < sizeof(m->header) || ++r->pointers > MAX_POINTERS)
			return STOP;
		r->end = r->end ?: r->at + 1;
		// What it points to must lie wholly before the labels that led to it.
		r->limit = r->start;
		r->at = r->start = target;
		return NEXT;
	} else if (!byte) {
		r->end = r->end ?: r->at;
		r->complete = true;
		return STOP;
	} else if (byte > MAX_LABEL || r->len + byte > MAX_NAME_LEN) {
		return STOP;
	} else {
		r->left = byte;
	}
	r->name.bytes[(__u8)r->len++] = byte;
	return NEXT;
}

// Reads the name at an offset into the reader. Returns the offset past it, or 0 if it is malformed.
__noinline __u32 read_name(__u32 at)
{
	struct message *m = this_message();
	struct loop loop = { m };

	if (!m)
		return 0;
	__builtin_memset(&m->reader, 0, sizeof(m->reader));
	m->reader.at = m->reader.start = at;
	m->reader.limit = m->len < MAX_MESSAGE ? m->len : MAX_MESSAGE;
	bpf_loop(sizeof(union labels) + MAX_POINTERS, read_wire_byte, &loop, 0);
	return m->reader.complete ? m->reader.end : 0;
}

static __always_inline bool is_host_byte(__u8 c)
{
	return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
}

static long spell_name_byte(__u32 i, struct loop *loop)
{
	struct message *m = loop->message;
	__u8 byte = m->query.name.bytes[(__u8)(i + 1)];

	if (i >= MAX_NAME_LEN)
		return STOP;
	if (!m->reader.left) {
		m->reader.left = byte;
		byte = '.';
	} else if (is_host_byte(byte)) {
		m->reader.left--;
	} else {
		m->failed = true;
		return STOP;
	}
	m->name.text[i] = byte;
	return NEXT;
}

// Reads the only question. It can't be compressed, since no name lies before it.
// Returns whether its name is one that every parser spells alike.
__noinline int read_question(void)
{
	struct message *m = this_message();
	struct loop loop = { m };
	__u32 at, len;

	if (!m || m->header.questions != bpf_htons(1))
		return false;
	at = read_name(sizeof(m->header));
	if (!at || at + 4 > m->len)
		return false;
	m->question_end = at + 4;
	m->class = short_at(m, at + 2);
	m->query.type = short_at(m, at);
	m->query.id = m->header.id;
	m->query.name = m->reader.name;

	len = m->reader.len ? m->reader.len - 1 : 0;
	m->reader.left = m->query.name.bytes[0];
	m->failed = false;
	__builtin_memset(&m->name, 0, sizeof(m->name));
	bpf_loop(len, spell_name_byte, &loop, 0);
	if (m->failed)
		return false;
	m->name.len = len;
	return true;
}
