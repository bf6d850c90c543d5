package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// prepareVM leaves the initramfs for the workload's root, and furnishes that.
func prepareVM(setup *api.HostMessage_Setup) error {
	now := unix.NsecToTimespec(setup.ClockUnixNano)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 1 << 19}); err != nil {
		return fmt.Errorf("raise the limit on open files: %w", err)
	}
	const root = "/new"
	if err := mountRoot(setup, root); err != nil {
		return err
	}
	if err := switchRoot(root); err != nil {
		return err
	}
	err := mountAll(procMount, sysMount, devMount, ptsMount,
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		mount{"cgroup", cgroupRoot, "cgroup2", dataOnly, ""})
	if err != nil {
		return err
	}
	// The root's modprobe would run inside the sandbox and be refused, whenever the kernel missed a module.
	if err := os.WriteFile("/proc/sys/kernel/modprobe", []byte("\n"), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := furnish(setup); err != nil {
		return err
	}
	if setup.Workspace == nil {
		return nil
	}
	workspace := mount{wire.WorkspaceTag, workspacePath, "virtiofs", unix.MS_NOSUID | unix.MS_NODEV, ""}
	if setup.Workspace.ReadOnly {
		workspace.flags |= unix.MS_RDONLY
	}
	if err := mountAll(workspace); err != nil {
		return err
	}
	return os.Chdir(workspacePath)
}

// mountRoot mounts the workload's root at target. What it writes there stays in memory.
func mountRoot(setup *api.HostMessage_Setup, target string) error {
	var lower mount
	switch setup.Root {
	case api.HostMessage_ROOT_INITRAMFS:
		return mountAll(mount{wire.RootDir, target, "bind", unix.MS_BIND, ""})
	case api.HostMessage_ROOT_SHARE:
		lower = mount{wire.RootTag, "/lower", "virtiofs", unix.MS_RDONLY, ""}
	case api.HostMessage_ROOT_DISK:
		lower = mount{"/dev/vda", "/lower", setup.DiskType, unix.MS_RDONLY, ""}
	default:
		return fmt.Errorf("unknown kind of root %d", setup.Root)
	}
	if err := mountAll(lower, mount{"changes", "/changes", "tmpfs", 0, "mode=755"}); err != nil {
		return fmt.Errorf("root file system: %w", err)
	}
	if err := errors.Join(os.Mkdir("/changes/upper", 0o755), os.Mkdir("/changes/work", 0o755)); err != nil {
		return err
	}
	return mountAll(mount{"root", target, "overlay", 0, "lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work"})
}

// furnish adds the files that programs expect of any system.
func furnish(setup *api.HostMessage_Setup) error {
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	if err := os.Mkdir("/tmp", 0o700); err == nil {
		if err := os.Chmod("/tmp", os.ModeSticky|0o777); err != nil {
			return err
		}
	}
	if err := os.MkdirAll("/etc", 0o755); err != nil {
		return err
	}
	hosts, _ := os.ReadFile("/etc/hosts") // a root need not have one
	if err := replaceFile("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t"+setup.Hostname+"\n"+string(hosts)); err != nil {
		return err
	}
	if len(setup.Resolvers) == 0 {
		return nil
	}
	return replaceFile(resolvConfPath, resolvConf(setup.Resolvers))
}

const resolvConfPath = "/etc/resolv.conf"

func resolvConf(resolvers []string) string {
	return "nameserver " + strings.Join(resolvers, "\nnameserver ") + "\n"
}

// replaceFile writes a file in place of whatever has its name, such as a dangling link.
func replaceFile(name, content string) error {
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(name, []byte(content), 0o644)
}
