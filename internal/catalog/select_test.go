package catalog

import (
	"strings"
	"testing"
)

func TestTheMatchWithMostKeysIsSelected(t *testing.T) {
	c, _ := open(t, map[string]string{
		"wide.yaml":   "name: all-qemu\nmatch: {vmm: qemu}",
		"narrow.yaml": "name: narrow\nmatch: {vmm: qemu, tenant: a}",
		"rival.yaml":  "name: rival\nmatch: {vmm: qemu, zone: b}",
		"child.yaml":  "name: child\nextends: [narrow]",
	})
	for _, test := range []struct {
		labels map[string]string
		want   string
	}{
		{nil, ""},
		{map[string]string{"tenant": "a"}, ""},
		{map[string]string{"vmm": "qemu", "tenant": "z"}, "all-qemu"},
		{map[string]string{"vmm": "qemu", "tenant": "a", "other": "x"}, "narrow"},
	} {
		if got, err := c.Select(test.labels); got != test.want || err != nil {
			t.Errorf("%v selects %q (%v), want %q", test.labels, got, err, test.want)
		}
	}
	if _, err := c.Select(map[string]string{"vmm": "qemu", "tenant": "a", "zone": "b"}); err == nil || !strings.Contains(err.Error(), "narrow, rival") {
		t.Errorf("a tie gives %v", err)
	}
}
