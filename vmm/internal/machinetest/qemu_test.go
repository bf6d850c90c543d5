package machinetest

import (
	"bufio"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

func prepareQEMU(t *testing.T, args string) *process {
	t.Helper()
	const common = "-S -nodefaults -no-user-config -display none -machine pc -accel tcg -m 32 "
	return prepare(t, "qemu-system-x86_64", strings.Fields(common+args)...)
}

func TestQEMU(t *testing.T) {
	p := prepareQEMU(t, `-name guest=a,,b -qmp unix:api,server=on,wait=off
		-netdev tap,id=n,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=n,romfile=,mac=`+guestMAC+`
		-netdev user,id=u,restrict=on -drive file=root.img,format=raw,if=virtio
		-device virtio-serial -chardev socket,id=s,path=sensor,server=on,wait=off -device virtserialport,chardev=s,name=palisade.sensor`)
	check(t, os.WriteFile(p.path("root.img"), make([]byte, 4096), 0o600))
	p.start().becomes(vmm.Created)
	equal(t, p.describe(), vmm.Description{
		Name:     "a,b",
		Links:    []*api.LinkSpec{{Name: "tap0", Mac: guestMAC}},
		Bypasses: []string{"a user-mode network card (u)"},
		Guest:    table.GuestChannel{Kind: table.Serial, Path: p.path("sensor"), RootPID: p.PID()},
		Files:    table.VMMFiles{Write: []string{p.path("api"), p.path("root.img"), p.path("sensor")}},
	})
	p.runs()
	if held, err := p.Holdings(); err != nil || held.KVM || len(held.Taps) != 1 {
		t.Errorf("it holds %+v, %v", held, err)
	}
}

// libvirt passes the monitor as a descriptor, writes devices in JSON, and stays connected.
func TestQEMUUnderAManager(t *testing.T) {
	p := prepareQEMU(t, `-chardev socket,id=m,fd=3,server=on,wait=off -mon chardev=m,mode=control
		-blockdev {"driver":"file","filename":"base.img","node-name":"b","read-only":true}
		-netdev tap,id=n,ifname=tap0,script=no,downscript=no -device {"driver":"virtio-net-pci","netdev":"n","romfile":"","mac":"`+guestMAC+`"}`)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: p.path("api")})
	check(t, err)
	defer listener.Close()
	socket, err := listener.File()
	check(t, errors.Join(err, os.WriteFile(p.path("base.img"), make([]byte, 4096), 0o600)))
	defer socket.Close()
	p.cmd.ExtraFiles = []*os.File{socket}
	p.start().becomes(vmm.Created)
	p.runs()

	manager, err := net.Dial("unix", p.path("api"))
	check(t, err)
	defer manager.Close()
	_, err = bufio.NewReader(manager).ReadString('\n')
	check(t, err)
	if err := p.Resume(t.Context()); !errors.Is(err, vmm.ErrNoAPI) {
		t.Errorf("resuming it through a monitor that is taken: %v", err)
	}
	d := p.describe()
	equal(t, d.Links, []*api.LinkSpec{{Name: "tap0", Mac: guestMAC}})
	equal(t, d.Files.Read, []string{p.path("base.img")})
	if !slices.ContainsFunc(d.Uncovered, func(s string) bool { return strings.Contains(s, "can't be asked") }) {
		t.Errorf("it doesn't say that its API was not asked: %q", d.Uncovered)
	}
}
