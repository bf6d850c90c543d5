package bpf

//go:generate ./bpf2go.sh -target bpfel -type connection_record -type diagram -type direction -type flow -type flow_key -type inspection -type stage Network ../../bpf/net/network.c
