package foreign

import (
	"errors"
	"path/filepath"
)

// CloudHypervisor runs VMs that are defined through its API.
type CloudHypervisor struct{}

// Kind implements VMM.
func (CloudHypervisor) Kind() string { return "cloud-hypervisor" }

func (CloudHypervisor) home(base, name string) string { return filepath.Join(base, name) }

func (CloudHypervisor) launch(vm *VM) (monitor, error) {
	vm.start("cloud-hypervisor", "--api-socket", "path="+vm.path(apiSocket))
	api := cloudHypervisorAPI{rest: rest(vm.path(apiSocket)), snapshotURL: "file://" + vm.path(snapshotDir)}
	if vm.original != nil {
		return api, api.do("restore", object{"source_url": api.snapshotURL})
	}
	// A snapshot records the paths. Relative ones lead a clone to its own files.
	payload := object{"kernel": kernelFile, "cmdline": vm.kernelArguments()}
	config := object{
		"cpus": object{"boot_vcpus": 1, "max_vcpus": 1}, "memory": object{"size": vm.memoryMiB() << 20},
		"serial": object{"mode": "Tty"}, "console": object{"mode": "Off"},
		"payload": payload, "disks": []object{rawDisk(diskFile)}, "net": []object{tapConfig(vm.tap)},
	}
	if !vm.hollow {
		payload["initramfs"], config["vsock"] = initramfsFile, object{"cid": 3, "socket": vsockSocket}
	}
	if vm.device == "" {
		return api, api.do("create", config)
	}
	// It opens devices only when it boots.
	config["devices"] = []object{deviceConfig(vm.device)}
	return api, errors.Join(api.do("create", config), api.boot(), api.pause())
}

func rawDisk(path string) object         { return object{"path": path, "image_type": "Raw"} }
func tapConfig(t tap) object             { return object{"tap": t.name, "mac": t.mac()} }
func deviceConfig(address string) object { return object{"path": "/sys/bus/pci/devices/" + address} }

type cloudHypervisorAPI struct {
	rest
	snapshotURL string
}

func (c cloudHypervisorAPI) do(action string, body object) error {
	return c.put("/api/v1/vm."+action, body)
}

func (c cloudHypervisorAPI) boot() error                { return c.do("boot", nil) }
func (c cloudHypervisorAPI) pause() error               { return c.do("pause", nil) }
func (c cloudHypervisorAPI) resume() error              { return c.do("resume", nil) }
func (c cloudHypervisorAPI) running() (bool, error)     { return c.isRunning("/api/v1/vm.info") }
func (c cloudHypervisorAPI) openDisk(path string) error { return c.do("add-disk", rawDisk(path)) }
func (c cloudHypervisorAPI) addTap(t tap) error         { return c.do("add-net", tapConfig(t)) }

func (c cloudHypervisorAPI) addDevice(address string) error {
	return c.do("add-device", deviceConfig(address))
}

func (c cloudHypervisorAPI) snapshot() error {
	return c.do("snapshot", object{"destination_url": c.snapshotURL})
}
