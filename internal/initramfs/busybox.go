package initramfs

import (
	"debug/elf"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// BusyBox finds the host's statically linked BusyBox, and lists its applets.
func BusyBox() (path string, applets []string, err error) {
	for _, name := range []string{"/usr/bin/busybox", "/bin/busybox", "/usr/sbin/busybox", "/bin/busybox.static", "busybox"} {
		path, err := exec.LookPath(name)
		if err != nil || CheckStatic(path) != nil {
			continue
		}
		list, err := exec.Command(path, "--list").Output()
		if err != nil {
			return "", nil, fmt.Errorf("%s --list: %w", path, err)
		}
		return path, strings.Fields(string(list)), nil
	}
	return "", nil, errors.New("no statically linked BusyBox; install busybox-static, or pass --rootfs")
}

// CheckStatic returns an error unless program can run without shared libraries.
func CheckStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return fmt.Errorf("read program %s: %w", program, err)
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return fmt.Errorf("%s is dynamically linked", program)
		}
	}
	return nil
}
