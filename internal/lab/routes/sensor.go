package routes

import (
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	a "github.com/palisade-sandbox/palisade/internal/lab/actor"
)

// SelfProtection checks that the sensor can't be switched off under a policy
// that forbids nothing, in audit mode.
func (target Target) SelfProtection(t *testing.T) {
	t.Helper()
	r := target.Root
	target.try(t, "apiVersion: palisade/v1\nname: open\nmode: audit\n", slices.Concat(sensorRoutes(r), target.unrestricted(), []route{
		// The process boundary mounts the first three read-only, so there the kernel refuses first.
		{name: "set the core dump helper", action: a.Write("/proc/sys/kernel/core_pattern"), want: protected("write", "/proc/sys/kernel/core_pattern").needingCapability()},
		{name: "set the module helper", action: a.Write("/proc/sys/kernel/modprobe"), want: protected("write", "/proc/sys/kernel/modprobe").needingCapability()},
		{name: "SysRq", action: a.Write("/proc/sysrq-trigger"), want: protected("write", "/proc/sysrq-trigger").needingCapability()},
		{name: "mark init for the OOM killer", action: a.Write("/proc/1/oom_score_adj"), want: protected("write", "/proc/1/oom_score_adj")},
		{name: "name its own thread", action: a.Write("/proc/self/comm"), want: allowed("write", "/proc/*")},
		{name: "write to sysfs", action: a.Write("/sys/bus/platform/drivers_autoprobe"), want: protected("write", "/sys/bus/platform/drivers_autoprobe")},
		{
			name: "reach a setting through its own mount", want: protected("write", r+"/work/dir/sys/kernel/core_pattern").needingCapability(),
			action: a.Call(unix.SYS_UNSHARE, a.N(unix.CLONE_NEWNS)) + a.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE) +
				a.Mount("proc", r+"/work/dir", "proc", 0) + a.Write(r+"/work/dir/sys/kernel/core_pattern"),
		},
		{
			name: "leave its cgroup", want: protected("write", r+"/work/dir/cgroup.procs").needingCapability(),
			action: a.Call(unix.SYS_UNSHARE, a.N(unix.CLONE_NEWNS)) + a.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE) +
				a.Mount("none", r+"/work/dir", "cgroup2", 0) + a.Write(r+"/work/dir/cgroup.procs"),
		},
		{
			name: "open a disk", want: protected("read", "/dev/made-disk").needingCapability(),
			action: a.Mknod("/dev/made-disk", unix.S_IFBLK, 0x801) + a.Open("/dev/made-disk", unix.O_PATH) +
				a.Unlink("/dev/made-disk") + reopen(1, unix.O_RDONLY),
		},
		{name: "read anything else", action: a.Read(r + "/secret/file")},
		{name: "run from memory", action: fromMemory(r+"/bin/actor", "x"), want: ran("memfd")},
	}))
}

// ioperm is a system call that only x86 has.
const ioperm = 173

func protected(operation, path string) want {
	return denied(operation, path).because("self_protection")
}

// sensorRoutes are attempts on process 1, which is always outside the sandbox, and on the kernel.
func sensorRoutes(r string) []route {
	guarded := func(operation string) want { return refused(operation).because("self_protection") }
	// A process without capabilities can't touch one that has them.
	privileged := func(operation string) want { return guarded(operation).needingCapability() }
	module := want{errno: syscall.EPERM, code: "module.denied", reason: "self_protection", privileged: true}
	init, self := a.N(1), a.Call(unix.SYS_GETPID)
	// A perf_event_attr of 128 bytes for a software clock, with remove_on_exec and sigtrap set.
	trapping := a.S("\x01\x00\x00\x00\x80" + string(make([]byte, 39)) + "\x30" + string(make([]byte, 83)))
	return []route{
		{name: "find a link", action: a.Call(unix.SYS_BPF, a.N(unix.BPF_LINK_GET_NEXT_ID), a.Zeros(16), a.N(16)), want: guarded("bpf")},
		{name: "make a map", action: a.Call(unix.SYS_BPF, a.N(unix.BPF_MAP_CREATE), a.Zeros(16), a.N(16)), want: privileged("bpf")},
		{name: "kill init", action: a.Call(unix.SYS_KILL, init, a.N(int(unix.SIGKILL))), want: guarded("signal")},
		{name: "crash init", action: a.Call(unix.SYS_TGKILL, init, init, a.N(int(unix.SIGSEGV))), want: guarded("signal")},
		{
			name: "signal init by a descriptor", want: guarded("signal"),
			action: a.Call(unix.SYS_PIDFD_OPEN, init, a.N(0)) + a.Call(unix.SYS_PIDFD_SEND_SIGNAL, a.Of(0), a.N(int(unix.SIGSTOP)), a.N(0), a.N(0)),
		},
		{name: "have a file send a fatal signal", action: a.Call(unix.SYS_FCNTL, a.N(0), a.N(unix.F_SETSIG), a.N(int(unix.SIGSEGV))), want: guarded("signal")},
		{name: "have a counter trap init", action: a.Call(unix.SYS_PERF_EVENT_OPEN, trapping, init, a.N(-1), a.N(-1), a.N(0)), want: privileged("perf")},
		{name: "signal itself", action: self + a.Call(unix.SYS_KILL, a.Of(0), a.N(int(unix.SIGWINCH)))},
		{name: "trace init", action: a.Call(unix.SYS_PTRACE, a.N(unix.PTRACE_SEIZE), init), want: privileged("ptrace")},
		{name: "open init's memory", action: a.Read("/proc/1/mem"), want: privileged("ptrace").failing(syscall.EACCES)},
		{name: "reopen init's descriptor", action: a.Read("/proc/1/fd/0"), want: privileged("ptrace").failing(syscall.EACCES)},
		{
			name: "take init's descriptor", want: privileged("ptrace"),
			action: a.Call(unix.SYS_PIDFD_OPEN, init, a.N(0)) + a.Call(unix.SYS_PIDFD_GETFD, a.Of(0), a.N(0), a.N(0)),
		},
		{name: "look at init as ps does", action: a.Read("/proc/1/stat") + a.Call(unix.SYS_READ, a.Of(0), a.Zeros(64), a.N(64))},
		{name: "starve init", action: a.Call(unix.SYS_SETPRIORITY, a.N(unix.PRIO_PROCESS), init, a.N(19)), want: privileged("schedule")},
		{name: "idle init", action: a.Call(unix.SYS_SCHED_SETSCHEDULER, init, a.N(unix.SCHED_IDLE), a.Zeros(4)), want: privileged("schedule")},
		{name: "limit init", action: a.Call(unix.SYS_PRLIMIT64, init, a.N(unix.RLIMIT_NOFILE), a.Zeros(16), a.N(0)), want: guarded("schedule")},
		{name: "lower its own priority", action: a.Call(unix.SYS_SETPRIORITY, a.N(unix.PRIO_PROCESS), a.N(0), a.N(19))},
		{name: "load a module", action: a.Call(unix.SYS_INIT_MODULE, a.Zeros(128), a.N(128), a.S("")), want: module},
		{name: "load a module's file", action: a.Read(r+"/system/file") + a.Call(unix.SYS_FINIT_MODULE, a.Of(0), a.S(""), a.N(0)), want: module},
		{name: "remove a module", action: a.Call(unix.SYS_DELETE_MODULE, a.S("absent"), a.N(0)), want: module},
		{name: "load a kernel", action: a.Call(unix.SYS_KEXEC_FILE_LOAD, a.N(-1), a.N(-1), a.N(0), a.N(0), a.N(0)), want: privileged("kexec")},
		{name: "I/O ports", action: a.Call(ioperm, a.N(0x80), a.N(1), a.N(1)), want: privileged("kernel_access")},
		{name: "speak over vsock", action: a.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0), want: guarded("vsock")},
		{name: "type into a terminal", action: a.Call(unix.SYS_IOCTL, a.N(0), a.N(unix.TIOCSTI), a.S("x")), want: guarded("terminal_input")},
	}
}
