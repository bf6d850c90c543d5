package machinetest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

const guestMAC = "06:00:00:00:00:02"

func (p *process) configureFirecracker() {
	p.t.Helper()
	p.ask(http.MethodPut, "/drives/a", `{"drive_id":"a","path_on_host":"link","is_root_device":true,"is_read_only":false}`)
	p.ask(http.MethodPut, "/drives/b", `{"drive_id":"b","path_on_host":"base.img","is_root_device":false,"is_read_only":true}`)
	p.ask(http.MethodPut, "/network-interfaces/a", `{"iface_id":"a","host_dev_name":"tap0","guest_mac":"`+guestMAC+`"}`)
	p.ask(http.MethodPut, "/vsock", `{"guest_cid":3,"uds_path":"v.sock"}`)
	p.ask(http.MethodPut, "/mmds/config", `{"network_interfaces":["a"]}`)
	p.is(vmm.Unconfigured)
	p.ask(http.MethodPut, "/boot-source", `{"kernel_image_path":"vmlinux","boot_args":"ip=172.16.0.2::172.16.0.1:255.255.255.252::eth0:off"}`)
	p.is(vmm.Created)
}

func TestFirecracker(t *testing.T) {
	p := prepareStandIn(t, vmm.Firecracker, "--id", "one\x1b", "--api-sock", "api").with(tapVariable, "tap0").start()
	check(t, os.Symlink("root.img", p.path("link")))
	wantError(t, p.Resume(t.Context()), "it has no VM yet")
	p.configureFirecracker()
	equal(t, p.describe(), vmm.Description{
		Name:      `one\x1b`,
		Links:     []*api.LinkSpec{{Name: "tap0", Mac: guestMAC, Addresses: []string{"172.16.0.2"}, Gateways: []string{"172.16.0.1"}}},
		Uncovered: []string{"Firecracker's metadata service", "the serial console", "vsock (v.sock)"},
		Guest:     table.GuestChannel{Kind: table.HybridVsock, Path: p.path("v.sock"), RootPID: p.PID()},
		Files: table.VMMFiles{
			Read:     []string{p.path("base.img"), p.path("vmlinux")},
			Write:    []string{p.path("api"), p.path("root.img"), p.path("v.sock")},
			Prefixes: []string{p.path("v.sock_")},
		},
	})
	p.runs()
	if held, err := p.Holdings(); err != nil || held.KVM || len(held.Taps) != 1 || len(held.Groups) != 0 {
		t.Errorf("it holds %+v, %v", held, err)
	}
}

// A jail's owner can put anything at the socket's path, and links that would lead out of the jail.
func TestJailedFirecracker(t *testing.T) {
	other := prepareStandIn(t, vmm.Firecracker, "--api-sock", "api").start()
	p := prepareStandIn(t, vmm.Firecracker, "--id", "jailed", "--api-sock", "/api")
	p.with(jailVariable, p.dir).start()
	check(t, os.Symlink("../../../../etc/passwd", p.path("link")))
	p.configureFirecracker()
	check(t, errors.Join(os.Rename(p.path("api"), p.path("moved")), os.Symlink(other.path("api"), p.path("api"))))
	p.runs()
	other.is(vmm.Unconfigured)
	check(t, os.Rename(p.path("moved"), p.path("api")))
	d := p.describe()
	equal(t, d.Guest, table.GuestChannel{Kind: table.HybridVsock, Path: "/v.sock", RootPID: p.PID()})
	equal(t, d.Files, table.VMMFiles{
		Jailed: true, Read: []string{"/base.img", "/vmlinux"}, Write: []string{"/api", "/etc/passwd", "/v.sock"}, Prefixes: []string{"/v.sock_"},
	})
}

func TestGuestChannelLeadsToNoOtherVM(t *testing.T) {
	p := prepareStandIn(t, vmm.Firecracker, "--api-sock", "api").start()
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: p.path("other")})
	check(t, errors.Join(err, os.Symlink("other", p.path("v.sock"))))
	defer other.Close()
	// Each try is cut short, and a busy machine may need several.
	fails := func(cause string) bool {
		g := vmm.DialGuest(table.GuestChannel{Kind: table.HybridVsock, Path: p.path("v.sock")}, vmm.GuestOptions{Machine: p.Machine})
		defer g.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := g.Await(ctx)
		return err != nil && strings.Contains(err.Error(), cause)
	}
	for _, cause := range []string{"its VMM doesn't listen", "has gone"} {
		if !slices.ContainsFunc(slices.Repeat([]string{cause}, 30), fails) {
			t.Errorf("it never says %q", cause)
		}
		p.kill()
	}
	check(t, other.SetDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := other.Accept(); err == nil {
		t.Error("the other VM's socket was dialled")
	}
}

// A restored VM's configuration names no kernel.
func TestRestoredFirecracker(t *testing.T) {
	p := prepareStandIn(t, vmm.Firecracker, "--api-sock", "api").start()
	p.ask(http.MethodPut, "/snapshot/load", `{"snapshot_path":"state","mem_backend":{"backend_type":"File","backend_path":"memory"}}`)
	p.is(vmm.Paused)
	check(t, p.Resume(t.Context()))
	p.is(vmm.Running)
}

func TestFirecrackerWithoutAPI(t *testing.T) {
	p := prepareStandIn(t, vmm.Firecracker, "--no-api", "--config-file", "vm.json")
	config := `{"boot-source":{"kernel_image_path":"vmlinux"},"network-interfaces":[{"iface_id":"a","host_dev_name":"tap7"}]}`
	check(t, os.WriteFile(p.path("vm.json"), []byte(config), 0o600))
	p.start().is(vmm.Unconfigured) // it has no processors yet
	d := p.describe()
	equal(t, d.Links, []*api.LinkSpec{{Name: "tap7"}})
	equal(t, d.Files.Read, []string{p.path("vm.json"), p.path("vmlinux")})
	if err := p.Pause(t.Context()); !errors.Is(err, vmm.ErrNoAPI) {
		t.Errorf("pausing it: %v", err)
	}
}
