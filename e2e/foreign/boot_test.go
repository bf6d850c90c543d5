package foreign

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestBoot(t *testing.T) {
	for _, name := range strings.Fields(os.Getenv("VMMS")) {
		v := map[string]VMM{"qemu": QEMU{}, "fc": Firecracker{}, "jail": Jailer{}, "ch": CloudHypervisor{}}[name]
		t.Run(name, func(t *testing.T) {
			t0 := time.Now()
			r := New(t, v)
			vm := r.prepare(t, spec{name: "one", ownNetwork: name != "qemu"})
			t.Log("prepared", time.Since(t0))
			vm.launch(t)
			t.Log("launched", time.Since(t0))
			defer time.AfterFunc(50*time.Second, func() { syscall.Kill(vm.pid, 9) }).Stop()
			if err := vm.boot(); err != nil {
				t.Fatal(err)
			}
			vm.awaitGuest(t)
			t.Log("up", time.Since(t0), vm.Stdout())
			for _, c := range []string{fetch(allowedAddress), "cat /run/sensor.log; ls /dev/vd*; dmesg | grep -iE 'clocksource|tsc|Run /init'"} {
				t.Log(vm.Try(c))
				t.Log(time.Since(t0))
			}
			if name == "qemu" {
				return
			}
			t.Log(vm.pause(), vm.snapshot(), time.Since(t0))
			c := r.prepare(t, spec{name: "two", ownNetwork: true, original: vm})
			c.launch(t)
			t.Log(c.resume(), time.Since(t0))
			c.awaitGuest(t)
			t.Log(c.Try(fetch(allowedAddress)))
		})
	}
}
