package routes

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	a "github.com/palisade-sandbox/palisade/internal/lab/actor"
)

// operations are uses of what the syscalls section names, each of which works where nothing forbids it.
func operations(r string) []route {
	parent := a.Call(unix.SYS_GETPPID)
	private := a.Call(unix.SYS_UNSHARE, a.N(unix.CLONE_NEWNS))
	privileged := func(operation string) want { return refused(operation).needingCapability() }
	// A perf_event_attr of 128 bytes for a software clock.
	counter := a.S("\x01\x00\x00\x00\x80" + string(make([]byte, 123)))
	return []route{
		{name: "attach", action: parent + a.Call(unix.SYS_PTRACE, a.N(unix.PTRACE_SEIZE), a.Of(0), a.N(0), a.N(0)), want: privileged("ptrace")},
		{
			name: "take a descriptor", want: privileged("ptrace"),
			action: parent + a.Call(unix.SYS_PIDFD_OPEN, a.Of(0), a.N(0)) + a.Call(unix.SYS_PIDFD_GETFD, a.Of(1), a.N(0), a.N(0)),
		},
		{name: "ask to be traced", action: a.Call(unix.SYS_PTRACE, a.N(unix.PTRACE_TRACEME)), want: refused("ptrace")},
		{name: "mount", action: private + a.Mount("", "/", "", unix.MS_PRIVATE), want: privileged("mount")},
		{name: "fsopen", action: a.Call(unix.SYS_FSOPEN, a.S("tmpfs"), a.N(0)), want: privileged("mount")},
		{name: "perf", action: a.Call(unix.SYS_PERF_EVENT_OPEN, counter, a.N(0), a.N(-1), a.N(-1), a.N(0)), want: privileged("perf")},
		{name: "userns", action: a.Call(unix.SYS_UNSHARE, a.N(unix.CLONE_NEWUSER)), want: refused("userns")},
		{name: "chroot", action: a.Call(unix.SYS_CHROOT, a.S(r)), want: privileged("chroot")},
		{name: "chroot, 32-bit", action: a.Call32(chroot32, a.S(r)), want: privileged("chroot")},
		{name: "set the time zone", action: a.Call(unix.SYS_SETTIMEOFDAY, a.N(0), a.Zeros(8)), want: privileged("settime")},
		{name: "adjust the clock", action: a.Call(unix.SYS_ADJTIMEX, a.S("\x08"+string(make([]byte, 207)))), want: privileged("settime")},
		{name: "packet socket", action: a.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0), want: privileged("rawsocket")},
		{name: "raw socket", action: a.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP), want: privileged("rawsocket")},
		{name: "io_uring", action: a.Call(unix.SYS_IO_URING_SETUP, a.N(1), a.Zeros(120)), want: refused("io_uring")},
	}
}

const operationNames = "[ptrace, mount, perf, userns, chroot, settime, rawsocket, io_uring, bpf, module, kexec]"

// Syscalls checks that each operation can be denied, and that calls can be traced.
func (target Target) Syscalls(t *testing.T) {
	t.Helper()
	routes := operations(target.Root)
	for i := range routes {
		routes[i].want.rule = "deny:"
	}
	routes = append(routes,
		route{name: "a netlink socket isn't raw", action: a.Socket(unix.AF_NETLINK, unix.SOCK_RAW, 0)},
		route{name: "ps still works", action: a.Call(unix.SYS_GETPPID) + a.Read("/proc/self/../1/status")},
		route{name: "bpf", action: a.Call(unix.SYS_BPF, a.N(unix.BPF_LINK_GET_NEXT_ID), a.Zeros(16), a.N(16)), want: refused("bpf").by("deny:")},
		route{name: "trace a call", action: a.Call(unix.SYS_UMASK, a.N(0o22)), want: want{code: "syscall.traced", subject: "umask"}},
		route{name: "trace a 32-bit call", action: a.Call32(umask32, a.N(0o22)), want: want{code: "syscall.traced", subject: "umask"}},
		// Its number is umask's in the other table.
		route{name: "leave another call alone", action: a.Call32(unix.SYS_UMASK, a.N(-1), a.N(0), a.N(0)), want: want{errno: syscall.EBADF}},
	)
	target.try(t, "apiVersion: palisade/v1\nname: calls\nsyscalls:\n  deny: "+operationNames+"\ntrace: {syscalls: [umask]}\n", routes)
}

// Modes checks a policy that kills for operations, and only audits its files and programs.
func (target Target) Modes(t *testing.T) {
	t.Helper()
	r := target.Root
	routes := operations(r)
	routes = slices.DeleteFunc(routes, func(r route) bool { return r.want.subject == "io_uring" })
	for i := range routes {
		routes[i].want.code, routes[i].want.rule = "syscall.killed", "kill: [ptrace"
	}
	audited := func(subject string) want {
		if strings.HasPrefix(subject, "/") {
			return want{exit: a.Ran, code: "exec.audited", subject: subject}
		}
		return want{code: "file.audited", subject: subject}
	}
	routes = append(routes, []route{
		{
			name: "raw socket by io_uring", action: a.Uring(uringSocket, a.N(unix.AF_PACKET), a.N(0), a.N(0), a.N(unix.SOCK_RAW)),
			want: want{errno: syscall.EPERM, code: "syscall.killed", subject: "rawsocket"},
		},
		{name: "audited read", action: a.Read(r + "/secret/file"), want: audited("read " + r + "/secret/file").by("/secret/**")},
		{name: "audited kill", action: a.Read(r + "/vault/file"), want: audited("read " + r + "/vault/file").by("/vault/**")},
		{name: "audited create", action: a.Create(r + "/other/audited"), want: audited("create " + r + "/other/audited").because("no_rule")},
		{name: "audited removal", action: a.Unlink(r + "/other/audited"), want: audited("remove " + r + "/other/audited")},
		{name: "audited program", action: a.Exec(r + "/work/actor"), want: audited(r + "/work/actor")},
		{name: "audited program that would kill", action: a.Exec(r + "/bin/fatal"), want: audited(r + "/bin/fatal")},
		{name: "traced read", action: a.Read(r + "/system/file"), want: allowed("read", r+"/system/file").by("read:")},
	}...)
	policy := strings.Replace(jail, "trace:\n", "trace:\n  files: all\n", 1) +
		"mode: audit\nsyscalls:\n  mode: enforce\n  kill: " + strings.Replace(operationNames, " io_uring,", "", 1) + "\n"
	target.try(t, policy, routes)
}

// unrestricted are the operations as they must go where no policy names them.
func (target Target) unrestricted() []route {
	routes := operations(target.Root)
	for i := range routes {
		routes[i].want = want{privileged: routes[i].want.privileged}
	}
	return routes
}
