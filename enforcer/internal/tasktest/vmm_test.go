package tasktest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// vmm is a process, usually an actor, that was running before it was confined as a VMM.
type vmm struct {
	t        *testing.T
	enforcer *enforcer.Enforcer
	kernel   *enforcer.Sandbox
	act      func(actor.Action) actor.Result
}

func confineVMM(t *testing.T, cmd *exec.Cmd, files table.VMMFiles) *vmm {
	act := startActor(t, cmd)
	v := confineRunning(t, cmd, files)
	v.act = act
	return v
}

func confineRunning(t *testing.T, cmd *exec.Cmd, files table.VMMFiles) *vmm {
	v := &vmm{t: t}
	v.enforcer, v.kernel = newSandbox(t)
	policy, err := policies.ForVMM(files)
	must(t, err)
	compiled, err := policy.Compile(nil)
	must(t, err)
	must(t, v.kernel.Confine(enforcer.Scope{PID: cmd.Process.Pid, VMM: true}, compiled))
	expectError(t, v.kernel.Confine(enforcer.Scope{PID: cmd.Process.Pid}, compiled), "another scope")
	return v
}

// events returns all since the last call but the exits.
func (v *vmm) events() []*api.Event {
	return slices.DeleteFunc(records(v.t, v.enforcer)[v.kernel.Number()], func(event *api.Event) bool { return event.GetExit() != nil })
}

// may checks that each action succeeds with no event.
func (v *vmm) may(actions map[string]actor.Action) {
	v.t.Helper()
	for name, action := range actions {
		if got := v.act(action); got.Errno != 0 || got.Status != 0 {
			v.t.Errorf("%s: %v", name, got)
		}
	}
	if events := v.events(); len(events) != 0 {
		v.t.Errorf("what a VMM may do made events: %v", events)
	}
}

// mayNot checks that each action's last step is refused, with an event of that kind: exec, file or an operation.
func (v *vmm) mayNot(kind string, actions map[string]actor.Action) {
	v.t.Helper()
	names := map[uint32]string{}
	for name, action := range actions {
		got := v.act(action)
		if names[got.PID] = name; got.Errno != syscall.EACCES && got.Errno != syscall.EPERM || got.Step != action.LastStep() {
			v.t.Errorf("%s: %v", name, got)
		}
	}
	for _, event := range v.events() {
		got := event.GetSyscall().GetName()
		if event.GetExec() != nil {
			got = "exec"
		} else if event.GetFile() != nil {
			got = "file"
		}
		if got != kind || !isDenial(event) || event.GetVerdict().GetReason() != api.Reason_REASON_VMM_CONFINED {
			v.t.Errorf("want a VMM's denial of the kind %s: %v", kind, event)
		}
		delete(names, event.GetProcess().GetPid())
	}
	if len(names) != 0 {
		v.t.Errorf("not reported: %v", names)
	}
}

func mapCode(fd actor.Arg) actor.Action {
	return actor.Call(unix.SYS_MMAP, actor.N(0), actor.N(4096), actor.N(unix.PROT_READ|unix.PROT_EXEC), actor.N(unix.MAP_PRIVATE), fd, actor.N(0))
}

func connectTo(path string) actor.Action {
	return actor.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0) + actor.AtSocket(unix.SYS_CONNECT, actor.Of(0), path)
}

func listen(t *testing.T, network, address string) net.Listener {
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	return listener
}

func TestVMMKeepsToItsOwnFiles(t *testing.T) {
	const library, loader, loopMajor = "/usr/lib/x86_64-linux-gnu/libc.so.6", "/lib64/ld-linux-x86-64.so.2", 7
	dir, program := t.TempDir(), lab.Binary(t, "actor")
	must(t, exec.Command("/sbin/modprobe", "loop").Run())
	must(t, errors.Join(os.Mkdir(dir+"/snapshots", 0o755), os.WriteFile(dir+"/kernel", nil, 0o644), os.WriteFile(dir+"/disk", nil, 0o755),
		os.WriteFile(dir+"/secret", nil, 0o644), os.WriteFile(dir+"/snapshots/memory", make([]byte, 4096), 0o644),
		unix.Mknod(dir+"/volume", unix.S_IFBLK|0o600, loopMajor<<8), unix.Mknod(dir+"/other-volume", unix.S_IFBLK|0o600, loopMajor<<8|1)))
	listen(t, "unix", dir+"/vsock_52")
	listen(t, "unix", dir+"/service")
	secret, err := os.Open(dir + "/secret")
	must(t, err)
	defer secret.Close()
	socket, receive := mailbox(t, 4)
	cmd := exec.Command(program)
	cmd.ExtraFiles = []*os.File{socket}
	v := confineVMM(t, cmd, table.VMMFiles{
		Read: []string{dir + "/kernel", program}, Write: []string{dir + "/disk", dir + "/volume", dir + "/snapshots"}, Prefixes: []string{dir + "/vsock_"},
	})
	memfd := actor.Call(unix.SYS_MEMFD_CREATE, actor.S("guest"), actor.N(0))
	v.may(map[string]actor.Action{
		"boot":     actor.Read(dir+"/kernel") + actor.Write(dir+"/disk") + actor.Read(dir+"/volume") + actor.Write("/dev/null") + actor.Read("/dev/urandom"),
		"snapshot": actor.Create(dir+"/snapshots/new") + actor.Rename(dir+"/snapshots/new", dir+"/snapshots/state") + actor.Unlink(dir+"/snapshots/state"),
		"look around": actor.Read("/proc/self/maps") + actor.Read("/proc/self/fd") + actor.Write("/proc/thread-self/comm") +
			actor.Read("/proc/sys/vm/overcommit_memory") + actor.Read("/sys/devices/system/cpu/online") + actor.Read("/sys/bus/pci/devices/0000:00:00.0/vendor"),
		"load a library": actor.Read(library) + mapCode(actor.Of(0)),
		"make memory":    memfd + actor.Call(unix.SYS_FTRUNCATE, actor.Of(0), actor.N(4096)),
		"use io_uring":   actor.Write(dir+"/disk") + actor.Uring(3 /* IORING_OP_FSYNC */, actor.Of(0)),
		"make a console": actor.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY) + ioctl(actor.Of(0), unix.TIOCSPTLCK, actor.Zeros(4)) +
			ioctl(actor.Of(0), unix.TIOCGPTPEER, actor.N(unix.O_RDWR|unix.O_NOCTTY)),
		"reach a vsock port": connectTo(dir + "/vsock_52"),
		"listen": actor.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0) + actor.AtSocket(unix.SYS_BIND, actor.Of(0), dir+"/vsock_") +
			actor.Call(unix.SYS_LISTEN, actor.Of(0), actor.N(1)),
		"be handed a file": receive(secret),
	})
	if got, events := v.act(actor.Read("/proc/1/cmdline")), v.events(); got.Errno != syscall.EACCES || len(events) != 0 {
		t.Errorf("another's command line: got %v with the events %v, want a quiet refusal", got, events)
	}
	v.mayNot("file", map[string]actor.Action{
		"read": actor.Read(dir + "/secret"), "write its kernel": actor.Write(dir + "/kernel"), "create": actor.Create(dir + "/new"),
		"another disk": actor.Read(dir + "/other-volume"), "another process": actor.Read("/proc/1/status"), "connect": connectTo(dir + "/service"),
		"change a library": actor.Create("/usr/lib/new.so"), "make a node": actor.Mknod(dir+"/snapshots/node", unix.S_IFBLK, loopMajor<<8),
		"a device's registers": actor.Read("/sys/bus/pci/devices/0000:01:00.0/resource0"),
	})
	v.mayNot("exec", map[string]actor.Action{
		"itself": actor.Exec(program), "a shell": actor.Exec("/bin/sh"), "the loader": actor.Exec(loader), "its disk": actor.Exec(dir + "/disk"),
		"a memfd": memfd + actor.ExecDescriptor(actor.Of(0)), "map a memfd": memfd + mapCode(actor.Of(0)),
		"map its own file": actor.Read(dir+"/snapshots/memory") + mapCode(actor.Of(0)),
	})
	v.mayNot("userns", map[string]actor.Action{"unshare": actor.Call(unix.SYS_UNSHARE, actor.N(unix.CLONE_NEWUSER))})
	v.mayNot("signal", map[string]actor.Action{"signal": actor.Call(unix.SYS_KILL, actor.N(os.Getpid()), actor.N(int(unix.SIGURG)))})
	if _, err := os.Stat(dir + "/new"); err == nil {
		t.Error("the VMM made a file")
	}
}

func TestJailedVMMOwnsItsRoot(t *testing.T) {
	jail := t.TempDir()
	program, err := os.ReadFile(lab.Binary(t, "actor"))
	must(t, err)
	must(t, errors.Join(os.WriteFile(jail+"/vmm", program, 0o755), os.WriteFile(jail+"/copy", program, 0o755)))
	cmd := exec.Command("/vmm")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: jail}
	v := confineVMM(t, cmd, table.VMMFiles{Jailed: true})
	v.may(map[string]actor.Action{"its own": actor.Write("/copy") + actor.Mkdir("/run") + actor.Create("/run/snapshot")})
	v.mayNot("exec", map[string]actor.Action{"run": actor.Exec("/copy"), "map": actor.Read("/copy") + mapCode(actor.Of(0))})
	v.mayNot("file", map[string]actor.Action{"make a place for libraries": actor.Mkdir("/lib")})
}

// setLink is an ioctl that takes a link's name and a value.
func setLink(fd actor.Arg, command int, name, value string) actor.Action {
	var request [40]byte
	copy(request[:], name)
	copy(request[unix.IFNAMSIZ:], value)
	return ioctl(fd, command, actor.S(string(request[:])))
}

// netlink sends a routing message, and reads the start of the answer.
func netlink(t *testing.T, kind, flags uint16, body string) actor.Action {
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | flags}
	message, err := binary.Append(nil, binary.NativeEndian, header)
	must(t, err)
	return actor.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE) +
		actor.Call(unix.SYS_SENDTO, actor.Of(0), actor.S(string(message)+body), actor.N(int(header.Len)), actor.N(0), actor.S("\x10\x00"+string(make([]byte, 10))), actor.N(12)) +
		actor.Call(unix.SYS_READ, actor.Of(0), actor.Zeros(64), actor.N(64))
}

func TestVMMMakesNoConnection(t *testing.T) {
	must(t, exec.Command("/sbin/modprobe", "tun").Run())
	server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer server.Close()
	listen(t, "unix", "@palisade-test")
	console, err := server.File()
	must(t, err)
	defer console.Close()
	cmd := exec.Command(lab.Binary(t, "actor"))
	cmd.ExtraFiles = []*os.File{console}
	v := confineVMM(t, cmd, table.VMMFiles{})

	port := binary.BigEndian.AppendUint16(nil, netip.MustParseAddrPort(server.Addr().String()).Port())
	address, size := actor.S("\x02\x00"+string(port)+"\x7f\x00\x00\x01"+string(make([]byte, 8))), actor.N(unix.SizeofSockaddrInet4)
	tcp, udp := actor.Socket(unix.AF_INET, unix.SOCK_STREAM, 0), actor.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	local := actor.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	send := func(flags int) actor.Action {
		return actor.Call(unix.SYS_SENDTO, actor.Of(0), actor.S("x"), actor.N(1), actor.N(flags), address, size)
	}
	const up, down, mtu, own = "\x01\x00", "\x00\x00", "\x00\x05", "\x02\x00\x00\x00\xc0\x00\x02\x01"
	tap := udp + actor.Open("/dev/net/tun", unix.O_RDWR) + setLink(actor.Of(1), unix.TUNSETIFF, "vmtap%d", "\x02\x10")
	set := func(command int, name, value string) actor.Action { return setLink(actor.Of(0), command, name, value) }
	v.mayNot("network", map[string]actor.Action{
		"connect": tcp + actor.Call(unix.SYS_CONNECT, actor.Of(0), address, size), "fast open": tcp + send(unix.MSG_FASTOPEN),
		"connect by io_uring": tcp + actor.Uring(16 /* IORING_OP_CONNECT */, actor.Of(0), address, actor.N(0), size),
		"send":                udp + send(0), "bind": udp + actor.Call(unix.SYS_BIND, actor.Of(0), address, size),
		"listen":             tcp + actor.Call(unix.SYS_LISTEN, actor.Of(0), actor.N(1)),
		"an abstract socket": local + actor.Call(unix.SYS_CONNECT, actor.Of(0), actor.S("\x01\x00\x00palisade-test"), actor.N(16)),
		"an abstract name":   local + actor.Call(unix.SYS_BIND, actor.Of(0), actor.S("\x01\x00"), actor.N(2)),
		"another protocol":   actor.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP),
		"the firewall":       actor.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER),
		"take a link down":   tap + set(unix.SIOCSIFFLAGS, "lo", down), "give a link an address": udp + set(unix.SIOCSIFADDR, "lo", own),
		"change a live tap": tap + set(unix.SIOCSIFFLAGS, "vmtap0", up) + set(unix.SIOCSIFADDR, "vmtap0", own),
		"rename a tap":      tap + set(unix.SIOCSIFNAME, "vmtap0", "other"),
	})
	v.mayNot("rawsocket", map[string]actor.Action{"a packet socket": actor.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)})

	// Netlink's refusal comes as an answer, so it is the link that shows it: this would clear IFF_UP on the first.
	succeeds(t, v.act(netlink(t, unix.RTM_SETLINK, 0, "\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00")))
	loopback, err := net.InterfaceByIndex(1)
	must(t, err)
	if events := v.events(); loopback.Flags&net.FlagUp == 0 || len(events) != 1 || events[0].GetSyscall().GetName() != "network" {
		t.Fatalf("after a change by netlink the link is %v, with the events %v", loopback.Flags, events)
	}

	client, err := net.Dial("tcp", server.Addr().String())
	must(t, err)
	defer client.Close()
	v.may(map[string]actor.Action{
		"answer a client": actor.Call(unix.SYS_LISTEN, actor.N(3), actor.N(8)) + actor.Call(unix.SYS_ACCEPT, actor.N(3), actor.N(0), actor.N(0)) +
			actor.Call(unix.SYS_SENDTO, actor.Of(1), actor.S("hello"), actor.N(5), actor.N(0), actor.N(0), actor.N(0)),
		"list the links": netlink(t, unix.RTM_GETLINK, unix.NLM_F_DUMP, string(make([]byte, unix.SizeofIfInfomsg))),
		"set up a tap": tap + set(unix.SIOCSIFADDR, "vmtap0", own) + set(unix.SIOCSIFNETMASK, "vmtap0", "\x02\x00\x00\x00\xff\xff\xff\x00") +
			set(unix.SIOCSIFHWADDR, "vmtap0", "\x01\x00\x02\x00\x00\x00\x00\x01") + set(unix.SIOCSIFFLAGS, "vmtap0", up) + set(unix.SIOCSIFMTU, "vmtap0", mtu),
	})
	// The first connection in the queue was this one, so none of the VMM's own was made.
	var word string
	if _, err := fmt.Fscan(client, &word); err != nil || word != "hello" {
		t.Errorf("the client got %q: %v", word, err)
	}
}
