package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

func loadEarlyModules(plan *boot.Plan) error {
	for _, path := range plan.EarlyModules {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := unix.InitModule(image, ""); err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}

func loadModules(plan *boot.Plan) error {
	if len(plan.Modules) == 0 {
		return nil
	}
	if out, err := exec.Command("/sbin/modprobe", append([]string{"-a"}, plan.Modules...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("modprobe %s: %w: %s", plan.Modules, err, out)
	}
	return nil
}

// populateDev does udev's part: the usual links, and the nodes (/dev/net/tun,
// for one) whose first open loads their module.
func populateDev(plan *boot.Plan) error {
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	table, err := os.ReadFile(filepath.Join(plan.ModuleTree, "modules.devname"))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(table)) {
		var module, name string
		var major, minor uint32
		if _, err := fmt.Sscanf(line, "%s %s c%d:%d", &module, &name, &major, &minor); err != nil {
			continue // A comment or a block device.
		}
		path := "/dev/" + name
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		err := unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor)))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("create %s: %w", path, err)
		}
	}
	return nil
}

func raiseLoopback(*boot.Plan) error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("bring up lo: %w", err)
	}
	return nil
}
