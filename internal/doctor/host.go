package doctor

import (
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
)

func probePrivileges() Check {
	const remedy = "run as root on the host, or in a privileged container"
	if uid := os.Geteuid(); uid != 0 {
		return failed(fmt.Errorf("running as uid %d", uid), remedy)
	}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return failed(os.NewSyscallError("capget", err), remedy)
	}
	var missing []string
	if sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		missing = append(missing, "CAP_SYS_ADMIN")
	}
	if sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if len(missing) > 0 {
		return failed(fmt.Errorf("root, but without %s", strings.Join(missing, " and ")), remedy)
	}
	return passed("root, with CAP_SYS_ADMIN and CAP_NET_ADMIN")
}

func probeKernel() Check {
	const remedy = "use Linux 6.1 or later"
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return failed(os.NewSyscallError("uname", err), remedy)
	}
	release := unix.ByteSliceToString(name.Release[:])
	if !supported(release) {
		return failed(fmt.Errorf("release %s is too old", release), remedy)
	}
	return passed("Linux " + release)
}

// supported reports whether release is 6.1 or later.
func supported(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major > 6 || major == 6 && minor >= 1)
}

func probeBTF() Check {
	if _, err := btf.LoadKernelSpec(); err != nil {
		return failed(err, "use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and mount /sys")
	}
	return passed("the kernel describes its types")
}

func probeLSM() Check {
	if err := enforcer.ProbeLSM(); err != nil {
		return explained(Warning, err, "use --boundary vm")
	}
	return passed("a program denied a test operation")
}

func probeBPFFS() Check {
	if err := mountable("bpf"); err != nil {
		return failed(err, "use a kernel built with CONFIG_BPF_SYSCALL=y, outside any filter that forbids mounts")
	}
	return passed("can be mounted")
}

func probeCgroup() Check {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC && unix.Access(dir, unix.W_OK) == nil {
			return passed("writable at " + dir)
		}
	}
	if err := mountable("cgroup2"); err != nil {
		return failed(err, "mount cgroup2, writable, at /sys/fs/cgroup")
	}
	return passed("not writable at /sys/fs/cgroup, but can be mounted")
}

// mountable takes the first step of a mount, which has no effect. A whole
// mount of cgroup2 would reset that hierarchy's options for the host.
func mountable(fileSystem string) error {
	fd, err := unix.Fsopen(fileSystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("the %s file system can't be mounted: %w", fileSystem, err)
	}
	return unix.Close(fd)
}
