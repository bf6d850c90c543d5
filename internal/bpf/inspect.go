package bpf

//go:generate ./bpf2go.sh -target bpfel Inspect ../../bpf/net/inspect.c
