// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Tells which flows a guest's kernel sends, and for whom, so that the host can compare that with what it sees.
//
// The host can open a flow at any packet, as after a long silence. So a flow is claimed at its first packet of each
// round, and user space starts a new round every few seconds. The host then needs to remember only recent claims.
//
// Both programs look at packets, not at calls, so io_uring and the like make no difference. The kernel never skips
// either, as it would a program on a function's entry that is already running on the processor.

#include "flow.h"
#include "tasks/report.h"

// A process, as task records describe it. All is zero if there is none.
struct claimant {
	__u64 exec_id;
	__u64 start_time;
	__u32 pid;
	__u32 parent_pid;
	__u32 uid;
	__u32 gid;
	__u8 name[16];
};

struct claim_record {
	struct flow_key flow;
	struct claimant process;
	__u64 repeat;
};

struct sent_flow {
	struct claimant process;
	__u64 socket;
	// One more than the round of its last claim, or 0 if that could not be queued.
	__u64 claimed;
};

enum claim_counter {
	COUNTER_ROUND,
	COUNTER_DROPPED,
	COUNTER_END,
};

// It has room for a claim of every flow in sent_flows, which a new round can bring about.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 19);
} claims SEC(".maps");

// A flow that is pushed out is claimed again, without its process if it is TCP.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow_key);
	__type(value, struct sent_flow);
} sent_flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, COUNTER_END);
	__type(key, __u32);
	__type(value, __u64);
} claim_counters SEC(".maps");

static __always_inline __u64 *counter(__u32 which)
{
	return bpf_map_lookup_elem(&claim_counters, &which);
}

// The value of sent_flow.claimed for a flow that needs no claim now.
static __always_inline __u64 this_round(void)
{
	__u64 *round = counter(COUNTER_ROUND);

	return round ? *round + 1 : 1;
}

// Returns the new value of sent_flow.claimed.
static __always_inline __u64 send_claim(const struct flow_key *key, const struct claimant *process, bool repeat)
{
	__u64 round = this_round(), *dropped;
	struct claim_record *r = bpf_ringbuf_reserve(&claims, sizeof(*r), 0);

	if (!r) {
		if ((dropped = counter(COUNTER_DROPPED)))
			__sync_fetch_and_add(dropped, 1);
		return 0;
	}
	r->flow = *key;
	r->process = *process;
	r->repeat = repeat;
	bpf_ringbuf_submit(r, 0);
	return round;
}

// Linux 6.1 gives cgroup programs none of the helpers that describe the current task.
static __always_inline void describe_claimant(struct claimant *process)
{
	__u64 task = bpf_get_current_task();
	struct task_struct___claims *named = (void *)task;
	struct member *member = member_of(task);
	struct sandbox *sandbox = member ? sandbox_of(member->sandbox) : NULL;
	__u32 level = sandbox ? sandbox->pid_level : 0;

	if (peek(task_struct, task, flags) & TASK_OF_KERNEL)
		return;
	process->exec_id = member ? member->exec_id : 0;
	process->start_time = peek(task_struct, peek(task_struct, task, group_leader), start_time);
	process->pid = pid_at(task, level);
	process->parent_pid = pid_at(peek(task_struct, task, real_parent), level);
	process->uid = BPF_CORE_READ(named, cred, uid.val);
	process->gid = BPF_CORE_READ(named, cred, gid.val);
	BPF_CORE_READ_STR_INTO(&process->name, named, comm);
}

// Reports whether the task that runs now is sure to be the one that sends on the socket.
static __always_inline bool is_sent_by_current(struct bpf_sock *sk)
{
	struct bpf_tcp_sock *tcp;

	if (sk->type != TYPE_STREAM)
		return sk->type == TYPE_DATAGRAM || sk->type == TYPE_RAW;
	// Timers and arriving packets send all segments but the first.
	return sk->state == BPF_TCP_SYN_SENT && (tcp = bpf_tcp_sock(sk)) && !tcp->segs_in && !tcp->total_retrans;
}

// Claims a flow for the task that sends it. It runs before the packet can wait for a neighbour's address.
SEC("cgroup_skb/egress")
int claim_sender(struct __sk_buff *context)
{
	const int pass = 1;
	struct sk_buff___claims *skb = (void *)context;
	struct bpf_sock *sk = context->sk;
	struct sent_flow fresh = {}, *known;
	struct flow_key key = {};
	enum sighting sighting;
	bool raw, same;

	if (context->ifindex == LOOPBACK_INDEX || !sk || !(sk = bpf_sk_fullsock(sk)) || !is_sent_by_current(sk))
		return pass;
	raw = sk->type == TYPE_RAW;
	sighting = read_flow(BPF_CORE_READ(skb, head) + BPF_CORE_READ(skb, network_header), context->protocol, &key);
	if (sighting == NO_FLOW || (raw && sighting != PING))
		return pass;
	fresh.socket = bpf_get_socket_cookie(context);
	known = bpf_map_lookup_elem(&sent_flows, &key);
	same = known && known->socket == fresh.socket && key.protocol != PROTO_TCP;
	if ((same && known->claimed == this_round()) || is_kernels_own(BPF_CORE_READ(skb, sk)))
		return pass;
	describe_claimant(&fresh.process);
	fresh.claimed = send_claim(&key, &fresh.process, same && known->process.pid == fresh.process.pid);
	bpf_map_update_elem(&sent_flows, &key, &fresh, BPF_ANY);
	return pass;
}

// Claims what is left, as it goes to a device: the rest of a TCP flow, and what the kernel forwards, translates or
// wraps. What a raw or packet socket made is left out, so that the host reports it.
SEC("tp_btf/net_dev_queue")
int claim_departure(__u64 *ctx)
{
	struct sk_buff___claims *skb = arg(struct sk_buff___claims *, 0);
	struct sent_flow fresh = {}, *known;
	struct flow_key key = {};

	if (skb->dev->ifindex == LOOPBACK_INDEX || is_raw(skb->sk) ||
	    read_flow(skb->head + skb->network_header, skb->protocol, &key) == NO_FLOW)
		return 0;
	if (!(known = bpf_map_lookup_elem(&sent_flows, &key))) {
		fresh.claimed = send_claim(&key, &fresh.process, false);
		bpf_map_update_elem(&sent_flows, &key, &fresh, BPF_NOEXIST);
	} else if (known->claimed != this_round()) {
		known->claimed = send_claim(&key, &known->process, true);
	}
	return 0;
}

// These carry types to Go.
const struct claim_record *claim_record_type __attribute__((unused));
const enum claim_counter *claim_counter_type __attribute__((unused));
