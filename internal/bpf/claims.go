package bpf

//go:generate ./bpf2go.sh -target bpfel -no-global-types -type claim_record -type claim_counter Claims ../../bpf/claims/claims.c
