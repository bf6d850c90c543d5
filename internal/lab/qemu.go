package lab

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"

	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

// qemu returns the command that boots the host. Its standard output is the
// test binary's.
func (h *host) qemu(ctx context.Context, plan boot.Plan) *exec.Cmd {
	// Watchdogs misfire when the emulator is starved of CPU time.
	kernelArgs := []string{
		"console=ttyS0", "loglevel=5", "panic=-1", "oops=panic", "intel_iommu=on", "rootfstype=tmpfs",
		"nowatchdog", "no_timer_check", "tsc=reliable", "cryptomgr.notests",
	}
	args := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", "q35,kernel-irqchip=split,sata=off,smbus=off", "-m", "4G",
		// With a thread for each CPU, QEMU 7.2 can hang when the kernel patches code that another CPU runs.
		"-accel", "tcg,thread=single",
		"-device", "intel-iommu,intremap=on,caching-mode=on",
		"-kernel", h.kernel.uncompressed(), "-initrd", h.path("initramfs"),
		"-serial", "file:" + h.path("console"),
		"-chardev", "file,id=output,path=/dev/stdout",
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=output",
		"-virtfs", share(boot.RootTag, "/") + ",readonly=on",
	}
	for tag, dir := range plan.Writable {
		args = append(args, "-virtfs", share(tag, dir))
	}
	if h.devices {
		args = append(args, deviceArgs...)
	}
	if h.countInstructions {
		args = append(args, "-cpu", "max", "-smp", "1", "-icount", "shift=0,sleep=off")
	} else {
		cpus := "2"
		if h.oneCPU {
			// QEMU 7.2 can miss an interrupt that comes as a nested guest is entered or left. Only the
			// next one makes up for that, so the timer must tick without being set again.
			cpus, kernelArgs = "1", append(kernelArgs, "nohz=off", "highres=off")
		}
		// These features and the mitigations only slow an emulator down.
		args = append(args, "-cpu", "max,la57=off,erms=off", "-smp", cpus)
		kernelArgs = append(kernelArgs, "mitigations=off")
	}
	args = append(args, "-append", strings.Join(append(kernelArgs, h.kernelArgs...), " "))

	cmd := exec.CommandContext(ctx, "qemu-system-x86_64", args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func share(tag, dir string) string {
	return fmt.Sprintf("local,mount_tag=%s,path=%s,security_model=none,multidevs=remap",
		tag, strings.ReplaceAll(dir, ",", ",,"))
}
