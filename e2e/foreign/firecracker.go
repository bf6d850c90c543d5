package foreign

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// Firecracker runs VMs with no jail, and with their devices on PCI, where more can be plugged in.
type Firecracker struct{}

// Kind implements VMM.
func (Firecracker) Kind() string { return "firecracker" }

func (Firecracker) home(base, name string) string { return filepath.Join(base, name) }

func (Firecracker) launch(vm *VM) (monitor, error) {
	vm.start("firecracker", "--id", vm.name, "--api-sock", vm.path(apiSocket), "--level", "Error", "--enable-pci")
	api := firecrackerAPI{rest: rest(vm.path(apiSocket)), pci: true}
	return api, api.define(vm)
}

// jailUser is the user and the group of a jailed VMM.
const jailUser = 12345

// Jailer runs Firecracker in a root, a PID namespace and a network namespace of its own, without privileges.
type Jailer struct{ Firecracker }

func (Jailer) home(base, name string) string { return filepath.Join(base, "firecracker", name, "root") }

func (Jailer) launch(vm *VM) (monitor, error) {
	program, err := exec.LookPath("firecracker")
	if err := errors.Join(err, os.Chown(vm.path(diskFile), jailUser, jailUser), os.Chown(vm.path(snapshotDir), jailUser, jailUser)); err != nil {
		return nil, err
	}
	user := strconv.Itoa(jailUser)
	vm.start("jailer", "--id", vm.name, "--exec-file", program, "--uid", user, "--gid", user, "--chroot-base-dir", vm.rig.dir,
		"--cgroup-version", "2", "--netns", vm.netns, "--new-pid-ns", "--", "--api-sock", "/"+apiSocket, "--level", "Error")
	vm.rig.Until("the VMM's PID", func() bool {
		text, _ := os.ReadFile(vm.path("firecracker.pid")) // the jailer writes it after the fork
		vm.pid, err = strconv.Atoi(string(text))
		return err == nil || vm.process.Exited() && vm.process.Wait() != 0
	})
	api := firecrackerAPI{rest: rest(vm.path(apiSocket)), prefix: "/"}
	return api, errors.Join(err, api.define(vm))
}

type firecrackerAPI struct {
	rest
	pci bool
	// prefix turns the name of one of the VM's files into a path for the VMM. A snapshot
	// records these, so they must lead a clone to its own files.
	prefix string
}

func (f firecrackerAPI) define(vm *VM) error {
	if vm.original != nil {
		state, memory := f.snapshotFiles()
		return f.put("/snapshot/load", object{"snapshot_path": state, "mem_backend": object{"backend_type": "File", "backend_path": memory}})
	}
	source := object{"kernel_image_path": f.prefix + kernelFile, "boot_args": vm.kernelArguments()}
	err := errors.Join(
		f.put("/machine-config", object{"vcpu_count": 1, "mem_size_mib": vm.memoryMiB()}),
		f.put("/drives/disk", object{"drive_id": "disk", "path_on_host": f.prefix + diskFile, "is_root_device": false}),
		f.putTap(vm.tap))
	if !vm.hollow {
		source["initrd_path"] = f.prefix + initramfsFile
		err = errors.Join(err, f.put("/vsock", object{"guest_cid": 3, "uds_path": f.prefix + vsockSocket}))
	}
	return errors.Join(err, f.put("/boot-source", source))
}

func (f firecrackerAPI) putTap(t tap) error {
	return f.put("/network-interfaces/"+t.name, object{"iface_id": t.name, "host_dev_name": t.name, "guest_mac": t.mac()})
}

func (f firecrackerAPI) snapshotFiles() (state, memory string) {
	return f.prefix + snapshotDir + "/state", f.prefix + snapshotDir + "/memory"
}

func (f firecrackerAPI) boot() error {
	return f.put("/actions", object{"action_type": "InstanceStart"})
}
func (f firecrackerAPI) pause() error           { return f.patch("/vm", object{"state": "Paused"}) }
func (f firecrackerAPI) resume() error          { return f.patch("/vm", object{"state": "Resumed"}) }
func (f firecrackerAPI) running() (bool, error) { return f.isRunning("/") }
func (f firecrackerAPI) addDevice(string) error { return errors.ErrUnsupported }

func (f firecrackerAPI) openDisk(path string) error {
	return f.patch("/drives/disk", object{"drive_id": "disk", "path_on_host": path})
}

func (f firecrackerAPI) addTap(t tap) error {
	if !f.pci {
		return errors.ErrUnsupported
	}
	return f.putTap(t)
}

func (f firecrackerAPI) snapshot() error {
	state, memory := f.snapshotFiles()
	return f.put("/snapshot/create", object{"snapshot_path": state, "mem_file_path": memory})
}
