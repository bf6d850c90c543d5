package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/vmm"
)

// versionTimeout is how long a program may take to say its version.
const versionTimeout = 30 * time.Second

func probeGuest(path string) Check {
	const remedy = "make build writes a static palisade-guest; keep it beside palisade"
	if _, err := exec.LookPath(path); err != nil {
		return failed(errors.Unwrap(err), remedy)
	}
	if err := initramfs.CheckStatic(path); err != nil {
		return failed(err, remedy)
	}
	return passed(path)
}

func probeQEMU(ctx context.Context) Check {
	program, remedy := "qemu-system-x86_64", "install qemu-system-x86"
	if runtime.GOARCH == "arm64" {
		program, remedy = "qemu-system-aarch64", "install qemu-system-arm"
	}
	found, err := version(ctx, program)
	if err != nil {
		return failed(err, remedy)
	}
	return passed(found)
}

func probeVirtiofsd(ctx context.Context) Check {
	found, err := version(ctx, "/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd", "virtiofsd")
	if err != nil {
		return Check{State: Warning, Detail: err.Error(), Remedy: "install virtiofsd (on Debian 12, qemu-system-common)"}
	}
	return passed(found)
}

// version runs the first of the programs that exists, and returns what it calls itself.
func version(ctx context.Context, programs ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	for _, program := range programs {
		path, err := exec.LookPath(program)
		if err != nil {
			continue
		}
		output, err := exec.CommandContext(ctx, path, "--version").Output()
		if err != nil {
			return "", fmt.Errorf("%s --version: %w", path, err)
		}
		line, _, _ := strings.Cut(string(output), "\n")
		return line, nil
	}
	return "", fmt.Errorf("%s is not installed, or not on the PATH", programs[len(programs)-1])
}

func probeBusyBox() Check {
	path, _, err := initramfs.BusyBox()
	if err != nil {
		return explained(Warning, err, "install busybox-static")
	}
	return passed(path + ", static")
}

func probeKVM(ctx context.Context, kernel string) Check {
	if err := vmm.ProbeKVM(ctx, kernel); err != nil {
		return Check{
			State: Warning, Detail: err.Error() + ", so VMs are emulated",
			Remedy: "turn on virtualisation (nested, if this host is a VM) and load kvm_intel or kvm_amd",
		}
	}
	return passed("a guest kernel boots under it")
}
