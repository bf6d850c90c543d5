package foreign

import (
	"bytes"
	_ "embed" // for the guest's init
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

// The files that a VM boots from, by their names in its directory.
const (
	kernelFile    = "vmlinux"
	initramfsFile = "initramfs"
)

// These are in the guest.
const (
	guestSecret  = "/etc/secret"
	guestProgram = "/opt/true"
	guestBanner  = "the guest is up"
)

//go:embed init.sh
var guestInit []byte

var guestModules = []string{"virtio_mmio", "virtio_net", "virtio_blk", "vmw_vsock_virtio_transport"}

// Main is lab.Main, with a lab host that has KVM, vsock and devices to pass through.
func Main(m *testing.M) {
	if !lab.Inside() {
		// This fills the cache. It would take far longer under emulation, and be discarded.
		if _, _, err := unpackKernel(); err != nil {
			fmt.Println("foreign:", err)
			os.Exit(1)
		}
	}
	lab.Main(m, lab.WithKernels("6.12"), lab.OneCPU(), lab.WithDevices(),
		lab.WithModules("kvm_amd", "vhost_vsock"), lab.WithBinaries("palisade", "palisade-guest"))
}

// unpackKernel returns the path of the guests' kernel as an ELF file, which every VMM can boot, and its modules.
func unpackKernel() (string, []initramfs.Module, error) {
	kernel, err := initramfs.CachedKernel(initramfs.DefaultKernel)
	if err != nil {
		return "", nil, err
	}
	modules, err := kernel.Modules(guestModules...)
	if err != nil {
		return "", nil, err
	}
	path := filepath.Join(filepath.Dir(kernel.Image), kernelFile)
	if _, err := os.Stat(path); err == nil {
		return path, modules, nil
	}
	elf, err := payload(kernel.Image)
	if err != nil {
		return "", nil, fmt.Errorf("unpack %s: %w", kernel.Image, err)
	}
	draft := fmt.Sprint(path, ".", os.Getpid())
	if err := os.WriteFile(draft, elf, 0o644); err != nil {
		return "", nil, errors.Join(err, os.Remove(draft))
	}
	return path, modules, os.Rename(draft, path)
}

// payload decompresses the kernel inside a bzImage, which the x86 boot protocol's header locates.
func payload(file string) ([]byte, error) {
	image, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	length := int(binary.LittleEndian.Uint32(image[0x24c:])) - 4 // the unpacked size follows
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(image[start:start+length], nil)
}

// writeImage writes the kernel, and an initramfs of BusyBox and palisade-guest, into dir.
func writeImage(t testing.TB, dir string) {
	t.Helper()
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		harness.Must(t, err)
		return data
	}
	kernel, modules, err := unpackKernel()
	harness.Must(t, err)
	path, applets, err := initramfs.BusyBox()
	harness.Must(t, err)
	busyBox := read(path)

	var archive bytes.Buffer
	w := initramfs.NewWriter(&archive)
	w.File("/init", 0o755, guestInit)
	w.CharDevice("/dev/console", 0o600, 5, 1)
	w.File("/bin/busybox", 0o755, busyBox)
	for _, applet := range applets {
		if applet != "busybox" {
			w.Symlink("/bin/"+applet, "busybox")
		}
	}
	w.File("/bin/palisade-guest", 0o755, read(lab.Binary(t, "palisade-guest")))
	for i, module := range modules {
		w.File(fmt.Sprintf("/modules/%02d-%s.ko", i, module.Name), 0o644, module.Data)
	}
	w.File(guestSecret, 0o644, []byte("SECRET\n"))
	w.File(guestProgram, 0o755, busyBox)
	harness.Must(t, errors.Join(w.Close(),
		os.WriteFile(filepath.Join(dir, initramfsFile), archive.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, kernelFile), read(kernel), 0o644)))
}
