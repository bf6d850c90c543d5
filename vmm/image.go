package vmm

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// buildInitramfs returns, as a file in memory, an archive with init and no
// more than setup needs.
func buildInitramfs(guest string, kernel *initramfs.Kernel, setup *api.HostMessage_Setup) (*os.File, error) {
	if err := initramfs.CheckStatic(guest); err != nil {
		return nil, fmt.Errorf("%w; make build writes a static palisade-guest", err)
	}
	program, err := os.ReadFile(guest)
	if err != nil {
		return nil, err
	}
	modules, err := neededModules(kernel, setup)
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make the initramfs: %w", err)
	}
	file := os.NewFile(uintptr(fd), "initramfs")
	archive := initramfs.NewWriter(file)
	archive.File("/init", 0o755, program)
	archive.CharDevice("/dev/console", 0o600, 5, 1)
	archive.Dir(wire.ModuleDir, 0o755)
	for i, module := range modules {
		archive.File(fmt.Sprintf("%s/%03d-%s", wire.ModuleDir, i, module.Name), 0o644, module.Data)
	}
	if setup.Root == api.HostMessage_ROOT_INITRAMFS {
		err = addDefaultRoot(archive)
	}
	if err == nil {
		err = archive.Close()
	}
	if err != nil {
		closeFiles(file)
		return nil, err
	}
	return file, nil
}

func neededModules(kernel *initramfs.Kernel, setup *api.HostMessage_Setup) ([]initramfs.Module, error) {
	if kernel.ModuleDir == "" {
		return nil, nil // it may have everything built in; init says what is missing if not
	}
	names := []string{"virtio_mmio", "virtio_console"}
	if setup.Link != nil {
		names = append(names, "virtio_net")
	}
	if setup.Workspace != nil || setup.Root == api.HostMessage_ROOT_SHARE {
		names = append(names, "virtiofs")
	}
	if setup.Root != api.HostMessage_ROOT_INITRAMFS {
		names = append(names, "overlay")
	}
	if setup.Root == api.HostMessage_ROOT_DISK {
		if kernel.Has("crc32c_generic") { // file systems ask for it by name, so modules.dep doesn't list it
			names = append(names, "crc32c_generic")
		}
		names = append(names, "virtio_blk", setup.DiskType)
	}
	return kernel.Modules(names...)
}

// addDefaultRoot adds a small system with a merged /usr, made of BusyBox.
func addDefaultRoot(archive *initramfs.Writer) error {
	path, applets, err := initramfs.BusyBox()
	if err != nil {
		return err
	}
	busybox, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	const root = wire.RootDir
	archive.File(root+"/usr/bin/busybox", 0o755, busybox)
	for _, applet := range applets {
		if applet != "busybox" {
			archive.Symlink(root+"/usr/bin/"+applet, "busybox")
		}
	}
	archive.Symlink(root+"/usr/sbin", "bin")
	archive.Symlink(root+"/bin", "usr/bin")
	archive.Symlink(root+"/sbin", "usr/bin")
	archive.Dir(root+"/root", 0o700)
	archive.Dir(root+"/home", 0o755)
	archive.Dir(root+"/run", 0o755)
	archive.Dir(root+"/tmp", 0o1777)
	archive.Dir(root+"/var/tmp", 0o1777)
	archive.Symlink(root+"/var/run", "../run")
	archive.File(root+"/etc/passwd", 0o644, []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"))
	archive.File(root+"/etc/group", 0o644, []byte("root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"))
	return nil
}
