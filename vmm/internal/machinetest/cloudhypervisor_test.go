package machinetest

import (
	"net/http"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

func TestCloudHypervisor(t *testing.T) {
	p := prepareStandIn(t, vmm.CloudHypervisor, "--api-socket", "path=api").with(tapVariable, "vmtap0").start()
	p.is(vmm.Unconfigured)
	wantError(t, p.Resume(t.Context()), "it has no VM yet")
	// The first card's tap is one that the VMM names itself. Its ip is the host's.
	p.ask(http.MethodPut, "/api/v1/vm.create", `{
		"payload": {"kernel": "vmlinux", "initramfs": null}, "platform": {"uuid": "0-1"},
		"disks": [{"path": "root.img"}, {"path": "base.img", "readonly": true}],
		"net": [{"tap": null, "ip": "192.168.249.1", "mac": "`+guestMAC+`"}, {"vhost_user": true, "vhost_socket": "net.sock"}],
		"fs": [{"tag": "work", "socket": "fs.sock"}], "vsock": {"cid": 3, "socket": "v.sock"},
		"serial": {"mode": "File", "file": "serial.log"}, "console": {"mode": "Off"}}`)
	equal(t, p.describe(), vmm.Description{
		Name:      "0-1",
		Links:     []*api.LinkSpec{{Name: "vmtap0", Mac: guestMAC}},
		Bypasses:  []string{"a vhost-user network card (net.sock)"},
		Uncovered: []string{"a shared directory (work)", "the serial console (serial.log)", "vsock (v.sock)"},
		Guest:     table.GuestChannel{Kind: table.HybridVsock, Path: p.path("v.sock"), RootPID: p.PID()},
		Files: table.VMMFiles{
			Read: []string{p.path("base.img"), p.path("vmlinux")},
			Write: []string{
				p.path("api"), p.path("api.lock"), p.path("fs.sock"), p.path("net.sock"), p.path("root.img"), p.path("serial.log"), p.path("v.sock"),
			},
			Prefixes: []string{p.path("v.sock_")},
		},
	})
	p.runs()
	check(t, p.Resume(t.Context()))
	p.ask(http.MethodPut, "/api/v1/vm.shutdown", "")
	p.runs()
}

func TestCloudHypervisorWithoutAPI(t *testing.T) {
	args := `--kernel vmlinux --disk path=a.img path="b,c.img",readonly=on --net tap=tap3,mac=` + guestMAC + ` --console off --vsock=cid=3,socket=v.sock`
	p := prepareStandIn(t, vmm.CloudHypervisor, strings.Fields(args)...).start()
	d := p.describe()
	equal(t, d.Links, []*api.LinkSpec{{Name: "tap3", Mac: guestMAC}})
	equal(t, d.Uncovered, []string{"vsock (v.sock)"})
	equal(t, d.Files.Read, []string{p.path("b,c.img"), p.path("vmlinux")})
	equal(t, d.Files.Write, []string{p.path("a.img"), p.path("v.sock")})
}
