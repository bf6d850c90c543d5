// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Events that carry a host name.
#pragma once

#include "report.h"

struct named_record {
	struct connection_record record;
	struct name name;
};

// It is too big for the stack. A tc program isn't preempted, and timers don't run in the middle of one.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct named_record);
} named_records SEC(".maps");

// Returns a record about a flow and a name, which may be NULL, for the caller to finish and give to send_named.
static __always_inline struct named_record *start_named(__u32 sandbox, const struct flow_key *flow,
							const struct name *name)
{
	__u32 zero = 0;
	struct named_record *r = bpf_map_lookup_elem(&named_records, &zero);

	if (!r || !flow)
		return NULL;
	__builtin_memset(&r->record, 0, sizeof(r->record));
	r->record.header.kind = RECORD_CONNECTION;
	r->record.header.sandbox = sandbox;
	r->record.flow = *flow;
	r->record.addressed = true;
	if (name && !bpf_probe_read_kernel(&r->name, sizeof(r->name), name))
		r->record.name_len = r->name.len;
	return r;
}

static __always_inline int send_named(struct named_record *r)
{
	emit(&r->record.header, sizeof(r->record) + r->record.name_len);
	return 0;
}

// Reports the verdict on a flow that the sandbox opened.
__noinline int report_named(const struct standing *s, const struct flow_key *flow, __u32 leaf,
			    enum connection_state state, const struct name *name)
{
	struct named_record *r = s ? start_named(s->sandbox, flow, name) : NULL;

	if (!r)
		return 0;
	r->record.state = state;
	set_verdict(&r->record.header, s, leaf);
	return send_named(r);
}

// Reports the verdict on a query. The type is in host order.
__noinline int report_lookup(const struct standing *s, const struct flow_key *flow, __u32 leaf, const struct name *name,
			     __u16 query_type)
{
	struct named_record *r = s ? start_named(s->sandbox, flow, name) : NULL;

	if (!r)
		return 0;
	r->record.header.kind = RECORD_LOOKUP;
	r->record.query_type = query_type;
	set_verdict(&r->record.header, s, leaf);
	return send_named(r);
}
