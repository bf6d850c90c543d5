package vmm

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/qemu"
	"github.com/palisade-sandbox/palisade/vmm/internal/virtiofs"
)

// ProbeKVM returns nil if a kernel really boots under KVM here, and otherwise
// the reason. kernel is as in Spec. The answer is cached until the host reboots.
func ProbeKVM(ctx context.Context, kernel string) error {
	found, err := initramfs.FindKernel(kernel)
	if err != nil {
		return err
	}
	return qemu.ProbeKVM(ctx, found)
}

// startVM starts QEMU with streams as its ports, and completes setup.
func (s *Session) startVM(ctx context.Context, streams []*os.File, setup *api.HostMessage_Setup) error {
	spec := &s.spec
	if _, err := qemu.Find(); err != nil {
		return err
	}
	kernel, err := initramfs.FindKernel(spec.Kernel)
	if err != nil {
		return err
	}
	config := qemu.Config{
		MemoryMiB: spec.MemoryMiB, CPUs: spec.CPUs, Cgroup: spec.Cgroup, Devices: spec.Devices,
		Kernel: kernel.Image, Arguments: "quiet " + strings.Join(spec.KernelArguments, " ") + " -- " + wire.ModeVM,
	}
	defer func() {
		for _, share := range config.Shares {
			closeFiles(share.File)
		}
		if config.Disk != nil {
			closeFiles(config.Disk.File)
		}
		closeFiles(config.Initramfs)
	}()
	for i, stream := range streams {
		config.Ports = append(config.Ports, qemu.Socket{Name: wire.PortNames[i], File: stream})
	}
	listener, err := listen(spec.SensorSocket)
	if err != nil {
		return fmt.Errorf("listen on %s for the guest's sensor: %w", spec.SensorSocket, err)
	}
	defer closeFiles(listener)
	s.listens = true
	config.Ports = append(config.Ports, qemu.Socket{Name: wire.SensorPort, File: listener, Listening: true})
	if spec.Link != nil {
		config.Tap, config.MAC = spec.Link.Tap, spec.Link.MAC
	}
	if err := s.addRoot(&config, setup); err != nil {
		return err
	}
	if spec.Workspace != "" {
		if err := s.addShare(&config, wire.WorkspaceTag, virtiofs.Share{Dir: spec.Workspace, ReadOnly: spec.WorkspaceReadOnly}); err != nil {
			return err
		}
	}
	if config.Initramfs, err = buildInitramfs(spec.Guest, kernel, setup); err != nil {
		return err
	}

	config.KVM = spec.Accelerator == KVM || spec.Accelerator == "" && qemu.ProbeKVM(ctx, kernel) == nil
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.info.Class = "emulated-vm"
	if config.KVM {
		s.info.Class = "microvm"
	}
	process, err := qemu.Start(config)
	if err != nil {
		return err
	}
	s.children = append(s.children, process)
	return nil
}

func (s *Session) addRoot(config *qemu.Config, setup *api.HostMessage_Setup) error {
	root := s.spec.Rootfs
	if root == "" {
		setup.Root = api.HostMessage_ROOT_INITRAMFS
		return nil
	}
	info, err := os.Stat(root)
	switch {
	case err != nil:
		return fmt.Errorf("root file system: %w", err)
	case info.IsDir():
		setup.Root = api.HostMessage_ROOT_SHARE
		return s.addShare(config, wire.RootTag, virtiofs.Share{Dir: root, ReadOnly: true, Root: true})
	case !info.Mode().IsRegular() && info.Mode().Type() != os.ModeDevice:
		return fmt.Errorf("root file system %s is neither a directory nor a disk image", root)
	}
	if config.Disk, err = qemu.OpenDisk(root); err != nil {
		return err
	}
	setup.Root, setup.DiskType = api.HostMessage_ROOT_DISK, config.Disk.FileSystem
	return nil
}

func (s *Session) addShare(config *qemu.Config, tag string, share virtiofs.Share) error {
	process, connection, err := virtiofs.Serve(share, s.spec.Cgroup)
	if err != nil {
		return err
	}
	s.children = append(s.children, process)
	config.Shares = append(config.Shares, qemu.Socket{Name: tag, File: connection})
	return nil
}
