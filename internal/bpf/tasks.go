package bpf

//go:generate ./bpf2go.sh -target amd64,arm64 -no-global-types -type sandbox Tasks ../../bpf/tasks.c
//go:generate ./bpf2go.sh -target bpfel Probe ../../bpf/probe.c
