//go:build vmms

package vmms

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/foreign"
)

func TestMain(m *testing.M) { foreign.Main(m) }

// need logs the programs' versions, and ends the test if one is missing.
func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		output, err := exec.Command(program, "--version").Output()
		if err != nil {
			t.Fatalf("%s: %v; get it from its project's releases, and put it on PATH", program, err)
		}
		version, _, _ := strings.Cut(string(output), "\n")
		t.Log(version)
	}
}

func TestFirecracker(t *testing.T) {
	need(t, "firecracker")
	r := foreign.New(t, foreign.Firecracker{})
	r.Discovered(t)
	r.Started(t)
	r.Pooled(t)
}

func TestJailer(t *testing.T) {
	need(t, "firecracker", "jailer")
	r := foreign.New(t, foreign.Jailer{})
	r.Discovered(t)
	r.Started(t)
	r.Pooled(t)
}

func TestCloudHypervisor(t *testing.T) {
	need(t, "cloud-hypervisor")
	r := foreign.New(t, foreign.CloudHypervisor{})
	r.Discovered(t)
	r.Devices(t)
	r.Started(t)
	r.Pooled(t)
}
