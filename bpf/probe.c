// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// Proves that an LSM program can deny something, by refusing one fcntl command that no kernel has.
#include <linux/bpf.h>
#include <linux/errno.h>
#include <bpf/bpf_helpers.h>

char __license[] SEC("license") = "Dual BSD/GPL";

const volatile __u32 command;

SEC("lsm/file_fcntl")
int refuse_command(__u64 *ctx)
{
	return (__u32)ctx[1] == command ? -EOWNERDEAD : 0;
}
