package bpf

//go:generate ./bpf2go.sh -target bpfel -type grant Dns ../../bpf/net/dns.c
