// Package bpf embeds the compiled programs, with Go types for all that they
// share with user space. The files whose names end in bpfel are bpf2go's output.
package bpf

//go:generate ./bpf2go.sh -target bpfel -type record_header -type task_record -type record_kind -type record_flag -type action -type reason -type file_operation -type operation -type table_cell -type table_flag -type table_mark -type table_access Events ../../bpf/events.c
