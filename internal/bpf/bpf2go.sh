#!/bin/sh
# Compiles one object: bpf2go.sh [BPF2GO FLAGS] IDENTIFIER SOURCE
set -eu
exec go tool -modfile=../../tools/go.mod bpf2go -cc clang-19 -strip llvm-strip-19 \
	-cflags "-mcpu=v3 -Wall -Werror -I../../bpf -idirafter /usr/include/$(uname -m)-linux-gnu" "$@"
