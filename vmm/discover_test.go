package vmm

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"
)

// It is told of no process but its own, so that it looks at no other.
func TestDiscoveryReportsEachProcessOnce(t *testing.T) {
	var kinds sync.Map
	start := func(kind Kind) int {
		cmd := exec.Command("sleep", "600")
		check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
		kinds.Store(cmd.Process.Pid, kind)
		return cmd.Process.Pid
	}
	older := start(Firecracker)
	start(CloudHypervisor)
	found, execs := make(chan int, 10), make(chan int)
	d := discovery{
		kinds: []Kind{Firecracker, QEMU}, found: func(pid int) { found <- pid }, interval: 20 * time.Millisecond, execs: execs,
		kindOf: func(pid int) Kind {
			value, _ := kinds.Load(pid)
			kind, _ := value.(Kind)
			return kind
		},
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- d.run(ctx) }()

	got := []int{<-found}
	announced := start(QEMU)
	for _, pid := range []int{announced, announced, older, os.Getpid()} {
		execs <- pid
	}
	got = append(got, <-found)
	unannounced := start(Firecracker)
	got = append(got, <-found)
	cancel()
	check(t, <-ended)
	if want := []int{older, announced, unannounced}; !slices.Equal(got, want) || len(found) > 0 {
		t.Errorf("found %v and %d more, want %v", got, len(found), want)
	}
}

func TestProgramNames(t *testing.T) {
	for name, want := range map[string]bool{
		"firecracker": true, "firecracker-v1.13.1-x86_64": true, "cloud-hypervisor-static": true, "qemu-kvm": true, "qemu-system-aarch64": true,
		"qemu-img": false, "firecracker-containerd": false, "jailer": false,
	} {
		if vmmProgram.MatchString(name) != want {
			t.Errorf("%s is taken for a VMM: %t", name, !want)
		}
	}
}
