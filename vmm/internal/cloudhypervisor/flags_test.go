package cloudhypervisor

import (
	"slices"
	"strings"
	"testing"
)

func TestCardGivenAsDescriptors(t *testing.T) {
	vm := parseFlags([]string{"--net", "fd=[3,4],num_queues=4", "tap=a", "-v", "stray"}).vm()
	if len(vm.Net) != 2 || !slices.Equal(vm.Net[0].FDs, []int{3, 4}) || vm.Net[1].Tap != "a" {
		t.Errorf("got %+v", vm.Net)
	}
}

// No card may go missing: each has a tap, or is a bypass.
func FuzzFlags(f *testing.F) {
	f.Add("--net\x00fd=[3,4],mac=1\x00vhost_user=on,socket=\"a,b\"\x00--serial=pty\x00--api-socket\x00fd=3")
	f.Fuzz(func(t *testing.T, text string) {
		h := New(strings.Split(text, "\x00"))
		c := h.describe(h.flags.vm())
		if got, want := len(c.NICs)+len(c.Bypasses), len(h.flags["net"])+len(h.flags["vdpa"]); got != want {
			t.Errorf("%d cards of %d", got, want)
		}
	})
}
