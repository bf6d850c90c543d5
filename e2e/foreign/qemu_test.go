package foreign

import "testing"

func TestMain(m *testing.M) { Main(m) }

// The scenarios share one agent, and only one of them boots a guest: under nested emulation both are slow.
func TestQEMU(t *testing.T) {
	r := New(t, QEMU{})
	r.Discovered(t)
	r.Devices(t)
	r.Started(t)
}
