package network

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Routing and cleanup are tested in enforcer/internal/nettest.

func TestFreeSlot(t *testing.T) {
	prefixes := func(texts ...string) (all []netip.Prefix) {
		for _, text := range texts {
			all = append(all, netip.MustParsePrefix(text))
		}
		return all
	}
	for _, c := range []struct {
		start int
		names map[string]bool
		taken []netip.Prefix
		want  string
	}{
		{0, nil, nil, "palisade0 10.173.0.2/30 10.173.0.1 fd70:616c:6973::2/64"},
		{slots - 1, nil, nil, "palisade16383 10.173.255.254/30 10.173.255.253 fd70:616c:6973:3fff::2/64"},
		{slots - 1, map[string]bool{"palisade16383": true, "palisade0": true}, nil, "palisade1 10.173.0.6/30 10.173.0.5 fd70:616c:6973:1::2/64"},
		{0, nil, prefixes("10.173.0.0/24", "fd70:616c:6973:40::/64"), "palisade65 10.173.1.6/30 10.173.1.5 fd70:616c:6973:41::2/64"},
		{0, nil, prefixes("10.173.0.0/16"), "palisade0 172.27.0.2/30 172.27.0.1 fd70:616c:6973::2/64"},
		{0, nil, prefixes("10.173.0.0/16", "172.27.0.0/16", "100.103.0.0/16"), "no free address"},
	} {
		name, a, err := freeSlot(c.start, c.names, c.taken, true)
		if got := fmt.Sprintln(name, a.IPv4, a.Gateway4, a.IPv6, err); !strings.Contains(got, c.want) {
			t.Errorf("got %swant %s", got, c.want)
		}
	}
	if _, a, err := freeSlot(0, nil, nil, false); err != nil || a.IPv6.IsValid() || a.Gateway6.IsValid() {
		t.Errorf("without IPv6: %v, %v", a, err)
	}
}

func TestCleanupKeepsARecordThatItCannotUse(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 2}`: "has version 2",
		`{"vers`:         "unexpected end",
		// No namespace has inode 1, so there is nothing left to undo.
		`{"version": 1, "namespaceInode": 1, "name": "palisade1"}`: "",
	} {
		path := filepath.Join(t.TempDir(), recordName)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Cleanup(filepath.Dir(path))
		_, missing := os.Stat(path)
		if (err == nil) != (want == "") || (err == nil) != (missing != nil) || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: Cleanup gave %v, and the record %v; want %q", content, err, missing, want)
		}
	}
}
