package bpf

//go:generate ./bpf2go.sh -target amd64,arm64 -no-global-types -type sandbox -type sandbox_state -type obstacle -type scope_kind -type sandbox_request -type process_limit -type listed_member -type progress -type protection_kind -type protected_file -type identify_request -type device_fact -type device_group -type device_key -type ownership_request Tasks ../../bpf/tasks.c
//go:generate ./bpf2go.sh -target bpfel Probe ../../bpf/probe.c
