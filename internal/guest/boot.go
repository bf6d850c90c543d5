package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/wire"
)

const portTimeout = 20 * time.Second

// boot gets a VM as far as talking to the host, through the ports of these names.
func boot(names []string) (ports []*os.File, err error) {
	ports = make([]*os.File, len(names))
	if err := mountAll(devMount, sysMount); err != nil {
		return ports, err
	}
	if err := loadModules(); err != nil {
		return ports, err
	}
	// QEMU announces ports, and then their names, some time after the driver loads.
	for deadline := time.Now().Add(portTimeout); slices.Contains(ports, nil); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return ports, errors.New("no virtio-serial ports: the kernel needs virtio_mmio and virtio_console, built in or in lib/modules/RELEASE beside its image")
		}
		for name, device := range serialPorts() {
			if i := slices.Index(names, name); i >= 0 && ports[i] == nil {
				if ports[i], err = os.OpenFile(device, os.O_RDWR, 0); err != nil {
					return ports, err
				}
			}
		}
	}
	return ports, nil
}

// serialPorts returns the devices of the virtio-serial ports, by their names.
func serialPorts() map[string]string {
	ports := map[string]string{}
	devices, _ := os.ReadDir("/sys/class/virtio-ports")
	for _, device := range devices {
		name, _ := os.ReadFile(filepath.Join("/sys/class/virtio-ports", device.Name(), "name"))
		ports[strings.TrimSpace(string(name))] = "/dev/" + device.Name()
	}
	return ports
}

func loadModules() error {
	modules, err := os.ReadDir(wire.ModuleDir)
	if err != nil {
		return err
	}
	for _, module := range modules {
		image, err := os.ReadFile(filepath.Join(wire.ModuleDir, module.Name()))
		if err == nil {
			err = unix.InitModule(image, "")
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load kernel module %s: %w", module.Name(), err)
		}
	}
	return os.RemoveAll(wire.ModuleDir)
}
