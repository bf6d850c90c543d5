package bpf

//go:generate ./bpf2go.sh -target bpfel -type connection_record -type diagram -type direction Network ../../bpf/net/network.c
