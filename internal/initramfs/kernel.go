package initramfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"
)

// DefaultKernel is the cached kernel that guests boot unless told otherwise.
const DefaultKernel = "guest-6.12"

// Kernel is a bootable kernel and its modules.
type Kernel struct {
	// Image is the absolute path of the file to boot.
	Image string
	// Release is what uname reports under it; empty if the image doesn't say.
	Release string
	// ModuleDir holds modules.dep; empty if no such directory was found.
	ModuleDir string
}

// FindKernel opens the kernel in file. If file is empty it takes the cached
// default, or else the one that the host runs.
func FindKernel(file string) (*Kernel, error) {
	if file != "" {
		return openKernel(file)
	}
	if _, err := CacheDir(); err == nil {
		if kernel, err := CachedKernel(DefaultKernel); !errors.Is(err, fs.ErrNotExist) {
			return kernel, err
		}
	}
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return nil, fmt.Errorf("uname: %w", err)
	}
	release := unix.ByteSliceToString(host.Release[:])
	for _, image := range []string{"/boot/vmlinuz-" + release, "/lib/modules/" + release + "/vmlinuz"} {
		if kernel, err := openKernel(image); !errors.Is(err, fs.ErrNotExist) {
			return kernel, err
		}
	}
	return nil, fmt.Errorf("no guest kernel: none is cached and /boot/vmlinuz-%s doesn't exist; run scripts/fetch-kernel %s, or pass --kernel FILE", release, DefaultKernel)
}

// CachedKernel opens a kernel in the cache by its name, such as "guest-6.1".
func CachedKernel(name string) (*Kernel, error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	kernel, err := openKernel(filepath.Join(cache, "kernels", name, "vmlinuz"))
	if err != nil {
		return nil, fmt.Errorf("%w; run scripts/fetch-kernel %s", err, name)
	}
	return kernel, nil
}

func openKernel(file string) (*Kernel, error) {
	image, err := filepath.Abs(file)
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", file, err)
	}
	data, unmap, err := mapFile(image)
	if err != nil {
		return nil, fmt.Errorf("kernel: %w", err)
	}
	defer unmap()
	release, ok := imageRelease(data)
	if !ok {
		return nil, fmt.Errorf("kernel %s is not a Linux kernel image (vmlinuz or vmlinux)", image)
	}
	kernel := &Kernel{Image: image, Release: release}
	if release == "" {
		return kernel, nil
	}
	for _, base := range []string{filepath.Dir(image), filepath.Dir(filepath.Dir(image)), "/"} {
		for _, lib := range []string{"lib", "usr/lib"} {
			dir := filepath.Join(base, lib, "modules", release)
			if _, err := os.Stat(dir); err == nil {
				kernel.ModuleDir = dir
				return kernel, nil
			}
		}
	}
	return kernel, nil
}

func mapFile(name string) (data []byte, unmap func(), err error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, nil, fmt.Errorf("%s is empty or not a regular file", name)
	}
	data, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, nil, fmt.Errorf("map %s: %w", name, err)
	}
	return data, func() { _ = unix.Munmap(data) }, nil
}

var (
	releasePattern = regexp.MustCompile(`^\d+\.\d+[\w.+~-]*`)
	bannerPattern  = regexp.MustCompile(`Linux version (\d+\.\d+[\w.+~-]*)`)
)

// imageRelease reports whether image is a kernel, and its release if it has
// that in clear text.
func imageRelease(image []byte) (release string, ok bool) {
	at := func(offset int, magic string) bool {
		return len(image) >= offset && bytes.HasPrefix(image[offset:], []byte(magic))
	}
	switch {
	case at(0x202, "HdrS") && len(image) >= 0x210: // the x86 boot protocol points at the version
		start := min(0x200+int(binary.LittleEndian.Uint16(image[0x20e:])), len(image))
		return string(releasePattern.Find(image[start:])), true
	case at(0, "\x7fELF"), at(0x38, "ARM\x64"):
		if banner := bannerPattern.FindSubmatch(image); banner != nil {
			return string(banner[1]), true
		}
		return "", false
	default: // arm64 kernels may come compressed
		return "", at(0, "\x1f\x8b") || at(4, "zimg")
	}
}
