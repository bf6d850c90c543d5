package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
)

const (
	// probeSilence is how long a booting kernel may print nothing.
	probeSilence = 10 * time.Second
	probeTimeout = time.Minute
	// probeGoal is how a kernel with no root file system ends a good boot.
	probeGoal = "Unable to mount root fs"
	kvmWorks  = "works"
)

// ProbeKVM returns nil if kernel really boots under KVM: on some nested hosts
// /dev/kvm opens and guests then hang. The answer is cached until the host
// reboots, and concurrent callers share one probe.
func ProbeKVM(ctx context.Context, kernel *initramfs.Kernel) error {
	if _, err := Find(); err != nil {
		return err
	}
	if err := unix.Access("/dev/kvm", unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("/dev/kvm: %w", err)
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	answer, err := remember(ctx, "kvm-"+kernel.Release, string(bootID), func() (string, error) { return tryKVM(ctx, kernel.Image) })
	if err != nil || answer == kvmWorks {
		return err
	}
	return errors.New(answer)
}

// tryKVM returns kvmWorks or the reason why not, or an error if it couldn't tell.
func tryKVM(ctx context.Context, image string) (string, error) {
	vm, err := Start(Config{KVM: true, MemoryMiB: 256, CPUs: 1, Kernel: image, Arguments: "earlyprintk=serial"})
	if err != nil {
		return "", err
	}
	defer vm.Stop()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	start, progress, printed := time.Now(), time.Now(), 0
	for {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-vm.Done():
			if console, _ := vm.Output(); strings.Contains(console, probeGoal) {
				return kvmWorks, nil
			}
			return "/dev/kvm opens, but a guest kernel fails under it", nil
		case now := <-tick.C:
			if _, total := vm.Output(); total > printed {
				progress, printed = now, total
			}
			if now.Sub(progress) > probeSilence || now.Sub(start) > probeTimeout {
				return "/dev/kvm opens, but a guest kernel hangs under it", nil
			}
		}
	}
}

// remember returns the answer cached under name if it was given for this key,
// and otherwise asks, holding a lock. Without a usable cache it just asks.
func remember(ctx context.Context, name, key string, ask func() (string, error)) (string, error) {
	dir, err := initramfs.CacheDir()
	if err != nil || os.MkdirAll(dir, 0o755) != nil {
		return ask()
	}
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return ask()
	}
	defer func() { _ = file.Close() }()
	for errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
	cached, _ := io.ReadAll(io.LimitReader(file, 4096))
	if line, ok := strings.CutPrefix(string(cached), key); ok && strings.HasSuffix(line, "\n") {
		return strings.TrimSuffix(line, "\n"), nil
	}
	answer, err := ask()
	if err == nil && file.Truncate(0) == nil {
		_, _ = file.WriteAt([]byte(key+answer+"\n"), 0) // at worst the next caller asks again
	}
	return answer, err
}
