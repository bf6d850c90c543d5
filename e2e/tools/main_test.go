package tools

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, harness.Binaries(), lab.WithBinaries("cuda"), lab.AlsoNatively())
}

// On this machine the sandboxes are guests, and in a lab host they are
// processes, so no tool runs under two levels of emulation.
func TestProfiles(t *testing.T) {
	run := func(name string, where site, test func(*testing.T, site)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, where)
		})
	}
	if lab.Inside() {
		run("git-and-gpu", site{boundary: harness.Process, risk: "low-risk"}, gitAndGPU)
		return
	}
	guest := func(series string) site {
		return site{harness.VM, "medium-risk", []string{"--rootfs", "/", "--kernel", harness.Kernel(t, series)}}
	}
	run("browser", guest("6.12"), browser)
	run("python", guest("6.12"), python)
	run("npm", guest("6.12"), npm)
	run("go", guest("6.1"), golang)
	run("git-and-gpu-6.1", guest("6.1"), gitAndGPU)
	run("git-and-gpu-6.12", guest("6.12"), gitAndGPU)
	run("busybox", site{harness.VM, "high-risk", []string{"--accept-weaker-boundary"}}, busyBox)
}
