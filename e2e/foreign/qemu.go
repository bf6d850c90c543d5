package foreign

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

// QEMU runs VMs under KVM, with the host kernel's vsock and a QMP socket.
type QEMU struct{}

// Kind implements VMM.
func (QEMU) Kind() string { return "qemu" }

func (QEMU) home(base, name string) string { return base + "/" + name }

func (QEMU) launch(vm *VM) (monitor, error) {
	args := []string{
		"-name", vm.name, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-S",
		"-machine", "pc", "-accel", "kvm", "-cpu", "host", "-m", strconv.Itoa(vm.memoryMiB()),
		"-qmp", "unix:" + vm.path(apiSocket) + ",server=on,wait=off", "-serial", "stdio",
		"-netdev", "tap,id=first,script=no,downscript=no,ifname=" + vm.tap.name,
		"-device", "virtio-net-pci,netdev=first,romfile=,mac=" + vm.tap.mac(),
	}
	if !vm.hollow {
		args = append(args,
			"-kernel", vm.path(kernelFile), "-initrd", vm.path(initramfsFile), "-append", vm.kernelArguments(),
			"-drive", "if=virtio,format=raw,file="+vm.path(diskFile),
			"-device", fmt.Sprint("vhost-vsock-pci,guest-cid=", 100+int(vm.rig.taps)))
	}
	if vm.device != "" {
		args = append(args, "-device", "vfio-pci,host="+vm.device)
	}
	vm.start("qemu-system-x86_64", args...)
	q := qmp(vm.path(apiSocket))
	_, err := q.running() // it answers once it has made its devices
	return q, err
}

// qmp is the path of a monitor's socket. That takes one client at a time, so each command has its own connection.
type qmp string

type qmpReply struct {
	Return *struct{ Running bool }
	Error  *struct{ Desc string }
}

func (q qmp) ask(command string, arguments object) (reply qmpReply, err error) {
	conn, err := dial(string(q))
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	out, in := json.NewEncoder(conn), json.NewDecoder(conn)
	for _, request := range []object{{"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}} {
		if err := out.Encode(request); err != nil {
			return reply, err
		}
		for reply = (qmpReply{}); reply.Return == nil; { // past the greeting and events
			if err := in.Decode(&reply); err != nil {
				return reply, fmt.Errorf("%s: %w", command, err)
			}
			if reply.Error != nil {
				return reply, fmt.Errorf("%s: %s", command, reply.Error.Desc)
			}
		}
	}
	return reply, nil
}

func (q qmp) do(command string, arguments object) error {
	_, err := q.ask(command, arguments)
	return err
}

func (q qmp) boot() error     { return q.resume() }
func (q qmp) pause() error    { return q.do("stop", object{}) }
func (q qmp) resume() error   { return q.do("cont", object{}) }
func (q qmp) snapshot() error { return errors.ErrUnsupported }

func (q qmp) running() (bool, error) {
	reply, err := q.ask("query-status", object{})
	return err == nil && reply.Return.Running, err
}

func (q qmp) openDisk(path string) error {
	return q.do("blockdev-add", object{"node-name": "added", "driver": "file", "filename": path})
}

func (q qmp) addTap(t tap) error {
	if err := q.do("netdev_add", object{"type": "tap", "id": t.name, "ifname": t.name, "script": "no", "downscript": "no"}); err != nil {
		return err
	}
	return q.do("device_add", object{"driver": "virtio-net-pci", "netdev": t.name, "mac": t.mac(), "romfile": ""})
}

func (q qmp) addDevice(address string) error {
	return q.do("device_add", object{"driver": "vfio-pci", "host": address})
}
