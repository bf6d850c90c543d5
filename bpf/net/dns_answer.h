// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Grants the addresses that an answer section gives for the name that was asked.
// The section is indexed first, so the order of its records doesn't matter, and
// one that is malformed anywhere grants nothing.
#pragma once

#include "dns_message.h"
#include "names.h"

static __always_inline long fail(struct message *m)
{
	m->failed = true;
	return STOP;
}

static __always_inline __u32 least(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

static long index_record(__u32 i, struct loop *loop)
{
	struct message *m = loop->message;
	__u32 owner = m->at, at = read_name(owner), len, ttl;
	struct dns_fields *fields = bytes_at(m, at);
	struct dns_record record;
	__u64 count;

	len = bpf_ntohs(fields->len);
	m->at = at + sizeof(*fields) + len;
	if (!at || m->at > m->len)
		return fail(m);
	if (fields->class != bpf_htons(CLASS_IN))
		return NEXT;
	// RFC 2181 has a TTL with its top bit set read as zero.
	ttl = bpf_ntohl(fields->ttl);
	record = (struct dns_record){ owner, at + sizeof(*fields), ttl >> 31 ? 0 : ttl, bpf_ntohs(fields->type) };

	if (record.type == TYPE_CNAME) {
		if (read_name(record.data) != m->at)
			return fail(m);
		count = m->alias_count++;
		if (count >= MAX_ALIASES)
			return fail(m);
		m->aliases[count] = record;
	} else if (record.type == TYPE_A || record.type == TYPE_AAAA) {
		if (len != (record.type == TYPE_A ? 4 : 16))
			return fail(m);
		if (record.type != m->query.type && m->query.type != TYPE_ANY)
			return NEXT;
		count = m->address_count++;
		if (count >= MAX_ADDRESSES)
			return fail(m);
		m->addresses[count] = record;
	}
	return NEXT;
}

// Returns whether the name at an offset is the one that the chain has reached.
__noinline int is_canonical(__u32 at)
{
	struct message *m = this_message();

	if (!m || !read_name(at))
		return false;
	for (int i = 0; i < sizeof(union labels) / sizeof(__u64); i++)
		if (m->reader.name.words[i] != m->canonical.words[i])
			return false;
	return true;
}

// Takes one step along the chain, if there is one to take.
__noinline int follow_alias(void)
{
	struct message *m = this_message();

	for (int i = 0; m && i < MAX_ALIASES && i < m->alias_count; i++) {
		if (is_canonical(m->aliases[i].owner) && read_name(m->aliases[i].data)) {
			m->canonical = m->reader.name;
			m->ttl = least(m->ttl, m->aliases[i].ttl);
			return true;
		}
	}
	return false;
}

static long follow_chain(__u32 step, struct loop *loop)
{
	if (!follow_alias())
		return STOP;
	// More steps than records is a circle.
	return step < loop->message->alias_count ? NEXT : fail(loop->message);
}

static long grant_record(__u32 i, struct loop *loop)
{
	struct message *m = loop->message;
	struct dns_record *record = &m->addresses[i % MAX_ADDRESSES];
	struct grant_request request = { .ipv6 = record->type == TYPE_AAAA, .ttl = least(m->ttl, record->ttl) };

	if (!is_canonical(record->owner))
		return NEXT;
	if (request.ipv6)
		__builtin_memcpy(&request.address, bytes_at(m, record->data), 16);
	else
		__builtin_memcpy(&request.address, bytes_at(m, record->data), 4);
	return grant_address(loop->sandbox, &request, &m->name) ? fail(m) : NEXT;
}

// Returns whether every address that the loaded answer gives for its question is now granted.
__noinline int grant_answer(__u32 sandbox)
{
	struct message *m = this_message();
	struct loop loop = { m, sandbox };

	if (!m || m->len > MAX_MESSAGE)
		return false;
	if (m->header.flags & bpf_htons(DNS_RCODE))
		return true;
	m->at = m->question_end;
	m->failed = m->alias_count = m->address_count = 0;
	m->canonical = m->query.name;
	m->ttl = ~0U;
	bpf_loop(bpf_ntohs(m->header.answers), index_record, &loop, 0);
	if (!m->failed && m->address_count)
		bpf_loop(MAX_ALIASES + 1, follow_chain, &loop, 0);
	if (!m->failed)
		bpf_loop(m->address_count, grant_record, &loop, 0);
	return !m->failed;
}
