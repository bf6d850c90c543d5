package tasktest

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const (
	vfioSetIOMMU     = 0x3b66
	vfioSetContainer = 0x3b68
	vfioGetDevice    = 0x3b6a
	vfioType1        = 1
	vfioContainer    = "/dev/vfio/vfio"

	notGranted = api.Reason_REASON_DEVICE_NOT_GRANTED
	inUse      = api.Reason_REASON_DEVICE_IN_USE
)

// device is a PCI device that is bound to VFIO.
type device struct {
	table.DeviceNodes
	address, node string
}

func bindDevices(t *testing.T) (first, second device) {
	describe := func(address string) device {
		link, err := os.Readlink("/sys/bus/pci/devices/" + address + "/iommu_group")
		must(t, err)
		group, err := strconv.ParseUint(filepath.Base(link), 10, 32)
		must(t, err)
		node := fmt.Sprint("/dev/vfio/", group)
		var stat unix.Stat_t
		must(t, unix.Stat(node, &stat))
		return device{table.DeviceNodes{Group: uint32(group), Numbers: []uint64{stat.Rdev}}, address, node}
	}
	safe, other := lab.BindVFIO(t)
	return describe(safe), describe(other)
}

// take gets the device's own descriptor as a VMM does, in an actor that has inherited none.
func (d device) take() actor.Action {
	return actor.Open(vfioContainer, unix.O_RDWR) + actor.Open(d.node, unix.O_RDWR) +
		ioctl(actor.Of(1), vfioSetContainer, actor.S("\x03\x00\x00\x00")) + ioctl(actor.Of(0), vfioSetIOMMU, actor.N(vfioType1)) +
		ioctl(actor.Of(1), vfioGetDevice, actor.S(d.address))
}

// descriptors does the same in this process, and returns the group's and the device's.
func (d device) descriptors(t *testing.T) (group, own *os.File) {
	container, err := os.OpenFile(vfioContainer, os.O_RDWR, 0)
	must(t, err)
	defer container.Close()
	group, err = os.OpenFile(d.node, os.O_RDWR, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(group.Fd()), vfioSetContainer, int(container.Fd())))
	must(t, unix.IoctlSetInt(int(container.Fd()), vfioSetIOMMU, vfioType1))
	address := append([]byte(d.address), 0)
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, group.Fd(), vfioGetDevice, uintptr(unsafe.Pointer(&address[0])))
	if errno != 0 {
		t.Fatal(errno)
	}
	unix.CloseOnExec(int(fd))
	own = os.NewFile(fd, d.address)
	t.Cleanup(func() { must(t, errors.Join(own.Close(), group.Close())) })
	return group, own
}

func ioctl(fd actor.Arg, command int, argument actor.Arg) actor.Action {
	return actor.Call(unix.SYS_IOCTL, fd, actor.N(command), argument)
}

func expectOwned(t *testing.T, s *enforcer.Sandbox, want ...uint32) {
	t.Helper()
	slices.Sort(want)
	if got, err := s.Devices(); err != nil || !slices.Equal(got, want) {
		t.Errorf("sandbox %d owns %v, want %v: %v", s.Number(), got, want, err)
	}
}

// expectRefusal checks that the one denial since the last check went to s, and tells of that process.
func expectRefusal(t *testing.T, e *enforcer.Enforcer, s *enforcer.Sandbox, pid, group uint32, reason api.Reason) {
	t.Helper()
	denials := slices.DeleteFunc(records(t, e)[s.Number()], func(event *api.Event) bool { return !isDenial(event) })
	if len(denials) != 1 || denials[0].GetVerdict().GetReason() != reason || denials[0].GetProcess().GetPid() != pid ||
		denials[0].GetDevice().GetChange() != api.DeviceChange_DEVICE_CHANGE_REFUSED || denials[0].GetDevice().GetDevice().GetGroup() != group {
		t.Errorf("got %v, want group %d refused to process %d for %v", denials, group, pid, reason)
	}
}

// refuses fails unless the action's last step is refused, and reported.
func (s *sandbox) refuses(act func(actor.Action) actor.Result, action actor.Action, group uint32, reason api.Reason) {
	s.t.Helper()
	got := act(action)
	if got.Errno != syscall.EACCES || got.Step != action.LastStep() {
		s.t.Errorf("got %v, want the last step refused", got)
	}
	expectRefusal(s.t, s.enforcer, s.kernel, got.PID, group, reason)
}

func succeeds(t *testing.T, got actor.Result) {
	t.Helper()
	if got.Errno != 0 || got.Status != 0 {
		t.Errorf("got %v, want success", got)
	}
}

func TestDevicesHaveOneGrantedOwner(t *testing.T) {
	first, second := bindDevices(t)
	one := confine(t, policytest.Load(t, header+"files: {deny: ["+first.node+"]}\n"))
	other := confine(t, policytest.Load(t, header))
	e, inOne, inOther := one.enforcer, one.actor(), other.actor()

	// A node that is not listed is known by its place, or else by what is asked of it.
	must(t, errors.Join(e.SetDevices(nil), other.kernel.GrantDevices([]uint32{first.Group, math.MaxUint32}, 0)))
	twin := t.TempDir() + "/twin"
	must(t, unix.Mknod(twin, unix.S_IFCHR|0o600, int(first.Numbers[0])))
	other.refuses(inOther, actor.Read(first.node), math.MaxUint32, notGranted)
	other.refuses(inOther, actor.Read(twin)+ioctl(actor.Of(0), vfioGetDevice, actor.S(first.address)), math.MaxUint32, notGranted)

	must(t, e.SetDevices([]table.DeviceNodes{first.DeviceNodes, second.DeviceNodes}))
	one.refuses(inOne, actor.Read(twin), first.Group, notGranted)
	expectOwned(t, one.kernel)
	must(t, one.kernel.GrantDevices([]uint32{first.Group, second.Group}, 1))
	succeeds(t, inOne(first.take()))
	one.refuses(inOne, actor.Read(second.node), second.Group, notGranted)
	expectOwned(t, one.kernel, first.Group)

	// The group is closed by now, so it is not VFIO that refuses.
	other.refuses(inOther, actor.Read(first.node), first.Group, inUse)
	var owned *enforcer.DeviceOwnedError
	if err := other.kernel.ClaimDevice(first.Group); !errors.Is(err, enforcer.ErrDeviceOwned) || !errors.As(err, &owned) || owned.Sandbox != one.kernel.Number() {
		t.Errorf("claiming another's device: %v", err)
	}
	must(t, other.kernel.ReleaseDevice(first.Group))
	expectOwned(t, one.kernel, first.Group)

	// Outside sandboxes, only an owned device is refused, and not to a delegate. That makes no member one.
	outside := startActor(t, exec.Command(lab.Binary(t, "actor")))
	succeeds(t, outside(actor.Read(second.node)))
	one.refuses(outside, actor.Read(first.node), first.Group, inUse)
	expectError(t, e.SetDeviceDelegates([]string{twin}), "can't be a device delegate")
	must(t, e.SetDeviceDelegates([]string{lab.Binary(t, "actor")}))
	succeeds(t, outside(actor.Read(first.node)))
	other.refuses(inOther, actor.Read(first.node), first.Group, inUse)
	must(t, e.SetDeviceDelegates(nil))
	one.refuses(outside, actor.Read(first.node), first.Group, inUse)

	must(t, one.kernel.ReleaseDevice(first.Group))
	succeeds(t, inOne(actor.Read(second.node)))
	succeeds(t, inOther(first.take()))
	must(t, other.kernel.GrantDevices(nil, 0))
	other.refuses(inOther, actor.Read(first.node), first.Group, notGranted)
	expectOwned(t, other.kernel, first.Group)
	must(t, other.kernel.Remove())
	must(t, one.kernel.ClaimDevice(first.Group))
	expectOwned(t, one.kernel, first.Group, second.Group)
}

func TestDelegateIsFollowedThroughAnUpgrade(t *testing.T) {
	d, _ := bindDevices(t)
	e, s := newSandbox(t)
	program, err := os.ReadFile(lab.Binary(t, "actor"))
	must(t, err)
	path := t.TempDir() + "/manager"
	must(t, os.WriteFile(path, program, 0o755))
	must(t, errors.Join(e.SetDevices([]table.DeviceNodes{d.DeviceNodes}), e.SetDeviceDelegates([]string{path}), s.ClaimDevice(d.Group)))
	defer func() { must(t, e.SetDeviceDelegates(nil)) }()
	older := startActor(t, exec.Command(path))
	must(t, errors.Join(os.Remove(path), os.WriteFile(path, program, 0o755)))
	if faults := e.Repair(); len(faults) != 0 {
		t.Errorf("faults: %+v", faults)
	}
	succeeds(t, older(actor.Read(d.node)))
	succeeds(t, startActor(t, exec.Command(path))(actor.Read(d.node)))
}

// mailbox returns a socket for an actor to inherit as 3, and an action that receives a file by it as the descriptor fd.
func mailbox(t *testing.T, fd int) (*os.File, func(*os.File) actor.Action) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	socket := os.NewFile(uintptr(pair[1]), "socket")
	t.Cleanup(func() { must(t, errors.Join(socket.Close(), unix.Close(pair[0]))) })
	return socket, func(file *os.File) actor.Action {
		must(t, unix.Sendmsg(pair[0], nil, unix.UnixRights(int(file.Fd())), nil, 0))
		return actor.Receive(actor.N(3)) + actor.Call(unix.SYS_FCNTL, actor.N(fd), actor.N(unix.F_GETFD))
	}
}

func TestDevicesAsDescriptors(t *testing.T) {
	d, _ := bindDevices(t)
	s := confine(t, policytest.Load(t, header))
	must(t, s.enforcer.SetDevices([]table.DeviceNodes{d.DeviceNodes}))
	group, own := d.descriptors(t)
	socket, receive := mailbox(t, 5)
	act := s.actor(socket, group)
	bind := ioctl(actor.N(4), vfioGetDevice, actor.S(d.address))

	s.refuses(act, bind, d.Group, notGranted)
	for _, file := range []*os.File{group, own} {
		got := act(receive(file))
		if got.Errno != syscall.EBADF {
			t.Errorf("receiving %s: %v", file.Name(), got)
		}
		expectRefusal(t, s.enforcer, s.kernel, got.PID, d.Group, notGranted)
	}
	must(t, s.kernel.GrantDevices([]uint32{d.Group}, 1))
	for _, action := range []actor.Action{bind, receive(group), receive(own)} {
		expectOwned(t, s.kernel)
		succeeds(t, act(action))
		expectOwned(t, s.kernel, d.Group)
		must(t, s.kernel.ReleaseDevice(d.Group))
	}
}

func (p *pinned) ownDevice(s *enforcer.Sandbox) device {
	d, _ := bindDevices(p.t)
	must(p.t, errors.Join(p.SetDevices([]table.DeviceNodes{d.DeviceNodes}), s.GrantDevices([]uint32{d.Group}, 1), s.ClaimDevice(d.Group)))
	return d
}

// checkDevice finds the node, its owner and the grant as ownDevice left them.
func (p *pinned) checkDevice(s *enforcer.Sandbox, cgroup string, d device) {
	t := p.t
	expectOwned(t, s, d.Group)
	if _, err := os.Open(d.node); !errors.Is(err, syscall.EACCES) {
		t.Errorf("opening a sandbox's device: %v", err)
	}
	expectRefusal(t, p.Enforcer, s, uint32(os.Getpid()), d.Group, inUse)
	must(t, s.ReleaseDevice(d.Group))
	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	// The probe fails if its file opens.
	if (&sandbox{t: t, cgroup: dir}).command(lab.Binary(t, "worker"), "probe", d.node).Run() == nil {
		t.Error("the granted device did not open")
	}
	expectOwned(t, s, d.Group)
	records(t, p.Enforcer)
}
