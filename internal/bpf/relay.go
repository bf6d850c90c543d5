package bpf

//go:generate ./bpf2go.sh -target bpfel Relay ../../bpf/net/relay.c
