package nettest

import (
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func TestLayoutsAgree(t *testing.T) {
	leaf := func(v table.Verdict) uint64 { return uint64(v.Edge() &^ table.Leaf) }
	want := map[string]uint64{
		"MAX_TERMS": table.MaxTerms, "NODE_HEADER": table.NodeHeader, "HEADER_AUTOMATON": table.HeaderAutomaton,
		"HEADER_START": table.HeaderStart, "HEADER_EGRESS": table.HeaderEgress, "HEADER_INGRESS": table.HeaderIngress,
		"NODE_ROOT": table.NodeRoot, "ROOT_IPV6": table.RootIPv6, "ROOT_INBOUND": table.RootInbound, "ROOT_DENIALS": table.RootDenials,
		"ROOT_GRANTS": table.RootGrants, "ROOT_PRIVATE": table.RootPrivate, "ROOT_OTHER_HOST": table.RootOtherHost,
		"HOST_DENIALS": table.HostDenials, "HOST_GRANTS": table.HostGrants, "HOST_PRIVATE_GRANTS": table.HostPrivateGrants,
		"HOST_LOOKUP": table.HostLookup, "COLUMN_OTHER_LABEL": table.ColumnOtherLabel, "COLUMN_HOST": table.ColumnHost,
		"CELL_COLUMN_BITS": table.CellColumnBits, "TRANSPORT_OTHER": uint64(table.OtherTransport),
		"LEAF": uint64(table.Leaf), "LEAF_DENIED": leaf(table.Verdict{Denied: true}), "LEAF_AUDITED": leaf(table.Verdict{Audited: true}),
		"LEAF_RULE_MASK": table.MaxNetworkRule, "CLAIM_PRIVATE": uint64(table.ClaimPrivate), "CLAIM_PEER": uint64(table.ClaimPeer),
		"CLAIM_TLS": uint64(table.ClaimTLS), "CLAIM_HTTP": uint64(table.ClaimHTTP), "CLAIM_GRANTED": uint64(table.ClaimGranted),
		"CLAIM_PROXY": uint64(table.ClaimProxy), "CLAIM_NOT_RESOLVER": uint64(table.ClaimNotResolver),
		"CLAIM_AUDITED_DENIAL": uint64(table.ClaimAuditedDenial), "CLAIM_DENIAL": uint64(table.ClaimDenial),
	}
	spec, err := bpf.LoadNetwork()
	must(t, err)
	var enum *btf.Enum
	must(t, spec.Types.TypeByName("diagram", &enum))
	got := map[string]uint64{}
	for _, v := range enum.Values {
		got[v.Name] = v.Value
	}
	for name, value := range want {
		if actual, ok := got[name]; !ok || actual != value {
			t.Errorf("%s is %d in C (defined: %t) and %d in Go", name, actual, ok, value)
		}
	}
	if 1<<got["LEAF_REASON_SHIFT"] != leaf(table.Verdict{Reason: 1}) || len(bpf.NetworkLink{}.Resolvers) != table.MaxResolvers {
		t.Error("C and Go differ on the place of the reason, or on the number of resolvers")
	}
}
