package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

const options9P = "trans=virtio,version=9p2000.L,msize=512000"

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// setUp turns the bare kernel into something like a production host.
func setUp(plan *boot.Plan) error {
	for _, step := range []func(*boot.Plan) error{
		loadEarlyModules, enterRoot, mountSystem, populateDev, raiseLoopback, loadModules, copyBinaries,
	} {
		if err := step(plan); err != nil {
			return err
		}
	}
	return nil
}

// enterRoot makes the machine's files, under a layer in memory, the root.
func enterRoot(*boot.Plan) error {
	for _, dir := range []string{"/upper", "/work"} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if err := mountAll(
		mount{boot.RootTag, "/lower", "9p", unix.MS_RDONLY, options9P + ",cache=loose"},
		mount{"overlay", "/new", "overlay", 0, "lowerdir=/lower,upperdir=/upper,workdir=/work"},
	); err != nil {
		return err
	}
	if err := os.Chdir("/new"); err != nil {
		return err
	}
	if err := mountAll(mount{".", "/", "", unix.MS_MOVE, ""}); err != nil {
		return err
	}
	return errors.Join(unix.Chroot("."), os.Chdir("/"))
}

func mountSystem(plan *boot.Plan) error {
	mounts := []mount{
		{"proc", "/proc", "proc", 0, ""},
		{"sysfs", "/sys", "sysfs", 0, ""},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", 0, ""},
		{"bpf", "/sys/fs/bpf", "bpf", 0, ""},
		{"securityfs", "/sys/kernel/security", "securityfs", 0, ""},
		{"tracefs", "/sys/kernel/tracing", "tracefs", 0, ""},
		{"debugfs", "/sys/kernel/debug", "debugfs", 0, ""},
		{"devtmpfs", "/dev", "devtmpfs", 0, ""},
		{"devpts", "/dev/pts", "devpts", 0, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", "tmpfs", 0, ""},
		{"tmpfs", "/run", "tmpfs", 0, "mode=755"},
		{"tmpfs", boot.TempDir, "tmpfs", 0, ""},
		{"tmpfs", boot.BinDir, "tmpfs", 0, "mode=755"},
		{plan.ModuleTree, "/lib/modules/" + filepath.Base(plan.ModuleTree), "", unix.MS_BIND, ""},
	}
	for tag, dir := range plan.Writable {
		mounts = append(mounts, mount{tag, dir, "9p", 0, options9P})
	}
	return mountAll(mounts...)
}

func copyBinaries(plan *boot.Plan) error {
	for _, path := range plan.Binaries {
		if err := copyFile(filepath.Join(boot.BinDir, filepath.Base(path)), path); err != nil {
			return fmt.Errorf("copy %s: %w", path, err)
		}
	}
	return nil
}

func copyFile(to, from string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}
