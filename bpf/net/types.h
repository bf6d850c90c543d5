// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The types that the network programs share with Go, which gets them from bpf2go.
#pragma once

#include <linux/bpf.h>

#include "../types.h"

// In network order. An IPv4 address is the first word, and the rest are zero.
struct address {
	__u32 words[4];
};

// Indexes repeat across namespaces; cookies don't.
struct link_key {
	__u64 namespace_cookie;
	__u32 index;
	__u32 reserved;
};

// Named from the sandbox's side, whichever way a packet goes. For an echo, the
// port of the end that asks is the identifier.
struct flow_key {
	struct address local;
	struct address remote;
	__u16 local_port;
	__u16 remote_port;
	__u8 protocol;
	__u8 ipv6;
	__u16 reserved;
};

// A datagram whose first fragment was passed.
struct datagram {
	struct flow_key flow;
	__u64 deadline;
	__u32 id;
	__u32 reserved;
};

#define DATAGRAM_SLOTS 32

// Arrays of two are indexed by this.
enum direction {
	FROM_SANDBOX,
	TO_SANDBOX,
};

#define MAX_RESOLVERS 4

struct resolver {
	struct address address;
	__u32 ipv6;
};

#define MAX_RANGES 16

struct range {
	struct address address;
	struct address mask;
	__u8 ipv6;
	__u8 used;
	__u16 reserved;
};

// Which of a sandbox's addresses nobody gave.
enum unknown {
	UNKNOWN_MAC = 1,
	UNKNOWN_IPV4 = 2,
	UNKNOWN_IPV6 = 4,
};

// The first addresses that a sandbox used on a link. Each is zero until then, and is set once.
struct first_use {
	struct address ipv4;
	struct address ipv6;
	__u8 mac[6];
	__u16 reserved;
};

struct first_use_entry {
	struct first_use first;
	struct bpf_spin_lock lock;
};

struct link {
	// User space sets these.
	__u64 stream_idle;
	__u64 datagram_idle;
	__u32 sandbox;
	__u32 reply_mark; // a secret, by which the programs know their own replies
	struct address ipv4;
	struct address ipv6;
	struct address link_local;
	struct address gateway4;
	struct address gateway6;
	__u8 mac[6];
	__u16 resolver_count;
	struct resolver resolvers[MAX_RESOLVERS];
	__u16 relay_ports[MAX_RESOLVERS]; // on the gateway, in host order; 0 if nothing listens
	__u32 relay_door;		  // the link behind which the relay listens, if it isn't on the gateway
	__u8 unknown;			  // enum unknown: those above that are copies from first_uses
	__u8 switched;			  // a DHCP server may be on another machine
	__u16 reserved;

	// The programs keep these.
	__u32 dhcp_id; // of the sandbox's last request
	__u32 dhcp_asked;
	__u64 reset_clock;
	__u64 error_clock;
	__u64 lookup_clock;
	__u64 sweep_clock;
	struct datagram datagrams[2][DATAGRAM_SLOTS];

	// User space sets these too. They bound an unknown address.
	struct range subnets[MAX_RANGES];
	struct range taken[MAX_RANGES];
};

// The lock lets user space rewrite a link in place. The memory of a replaced entry would be reused under its readers.
struct link_entry {
	struct link link;
	struct bpf_spin_lock lock;
	__u32 reserved;
};

// What holds on a sandbox's links for a time. Times are of CLOCK_BOOTTIME, and 0 is never.
struct terms {
	__u64 until;
	__u64 deadline;
	__u64 max_bytes; // 0 is no limit
	__u64 digest;	 // of the policy
	__u32 sandbox;
	__u32 diagram; // its key in diagrams
	__u32 tag;
	__u8 metered;
	__u8 isolated;
	__u8 reserved[2];
};

// What the programs keep about a sandbox across all its terms.
struct account {
	__u64 sent;
	__u64 claimed;	 // what was sent, and for a moment what is being refused
	__u64 exhausted; // the last limit that refused a packet
	__u64 cut;	 // when its flows were last ended all at once
};

// IP packets and their bytes, headers included.
struct traffic {
	__u64 bytes[2];
	__u64 packets[2];
};

// Numbered as the API's ConnectionState is.
enum connection_state {
	CONNECTION_OPENED = 1,
	CONNECTION_REFUSED,
	CONNECTION_CLOSED,
};

#define MAX_NAME_LEN 253

// A host name: in lower case, with dots between its labels and none after them.
struct name {
	__u8 text[255];
	__u8 len;
};

// An address that a name resolved to.
struct grant_request {
	struct address address;
	__u32 ipv6;
	__u32 ttl; // in seconds
};

// The programs that network.c hands packets to.
enum stage {
	STAGE_QUERY,
	STAGE_ANSWER,
	STAGE_RELAY_OUT,
	STAGE_RELAY_IN,
	STAGE_INSPECT_OUT,
	STAGE_INSPECT_IN,
	STAGE_JUDGE,
	STAGE_FROM_SANDBOX,
	STAGE_TO_SANDBOX,
	STAGE_COUNT,
};

// Where a flow must show an allowed name.
enum inspection {
	INSPECT_NONE,
	INSPECT_HTTP,
	INSPECT_TLS,
	INSPECT_CONNECT,
};

// The text of a name may follow it. A RECORD_LOOKUP has this form too.
struct connection_record {
	struct record_header header;
	struct flow_key flow;
	struct traffic traffic;
	__u8 state; // enum connection_state
	__u8 inbound;
	__u8 addressed; // the packet had readable addresses
	__u8 name_len;
	__u16 query_type;
	__u8 reserved[2];
};

// The layout of a compiled policy. The table package describes it, and a test compares the two.
struct node {
	__u32 edges[16];
};

enum diagram {
	MAX_TERMS = 17,

	NODE_HEADER = 0,
	HEADER_AUTOMATON = 3,
	HEADER_START = 4,
	HEADER_EGRESS = 5,
	HEADER_INGRESS = 6,

	NODE_ROOT = 1,
	ROOT_IPV6 = 1,
	ROOT_INBOUND = 2,
	ROOT_DENIALS = 0,
	ROOT_GRANTS = 4,
	ROOT_PRIVATE = 8,
	ROOT_OTHER_HOST = 12,

	HOST_DENIALS = 0,
	HOST_GRANTS = 1,
	HOST_PRIVATE_GRANTS = 2,
	HOST_LOOKUP = 3,

	COLUMN_OTHER_LABEL = 128,
	COLUMN_HOST = 129,
	CELL_COLUMN_BITS = 8,

	TRANSPORT_TCP = 0,
	TRANSPORT_UDP = 1,
	TRANSPORT_ICMP = 2,
	TRANSPORT_OTHER = 3,

	LEAF = 1U << 31,
	LEAF_DENIED = 1 << 30,
	LEAF_AUDITED = 1 << 29,
	LEAF_REASON_SHIFT = 22,
	LEAF_REASON_MASK = 0x7f,
	LEAF_INSPECT_SHIFT = 20,
	LEAF_INSPECT = 3 << LEAF_INSPECT_SHIFT,
	LEAF_RULE_MASK = (1 << LEAF_INSPECT_SHIFT) - 1,

	CLAIM_SHIFT = 20,
	CLAIM_NONE = 0,
	CLAIM_PRIVATE = 1,
	CLAIM_PEER = 2,
	CLAIM_TLS = 3,
	CLAIM_HTTP = 4,
	CLAIM_GRANTED = 5,
	CLAIM_PROXY = 6,
	CLAIM_NOT_RESOLVER = 7,
	CLAIM_AUDITED_DENIAL = 8,
	CLAIM_DENIAL = 9,
};
