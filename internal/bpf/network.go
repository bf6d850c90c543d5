package bpf

//go:generate ./bpf2go.sh -target bpfel -type connection_record -type diagram -type direction -type flow -type flow_key -type inspection -type link -type stage -type terms -type unknown Network ../../bpf/net/network.c

// NetworkDigest names this build's network programs.
func NetworkDigest() string { return digest(_NetworkBytes, _DnsBytes, _InspectBytes, _RelayBytes) }
