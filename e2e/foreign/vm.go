package foreign

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// VMM is a way to run VMs.
type VMM interface {
	// Kind is the agent's name for it.
	Kind() string
	// home returns the directory for a VM's files, below base.
	home(base, name string) string
	// launch starts the process, and returns once the VM is defined. Its guest has not run.
	launch(vm *VM) (monitor, error)
}

// monitor is an orchestrator's hold on a VMM. What a VMM can't do gives errors.ErrUnsupported.
type monitor interface {
	// boot starts a VM that launch defined afresh.
	boot() error
	pause() error
	resume() error
	running() (bool, error)
	// openDisk has the VMM open a file as a disk.
	openDisk(path string) error
	addTap(tap) error
	// addDevice passes a PCI device through.
	addDevice(address string) error
	// snapshot saves a paused VM in its snapshotDir.
	snapshot() error
}

// More of a VM's files, by their names in its directory.
const (
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	diskFile    = "disk.img"
	snapshotDir = "snapshot"
)

// spec describes a VM.
type spec struct {
	name string
	// hollow leaves out the guest's programs and its vsock, for checks that need no guest.
	hollow bool
	// ownNetwork puts it in a network namespace of its own, behind NAT. All such VMs have the same addresses.
	ownNetwork bool
	// device is the address of a PCI device that it has from the start.
	device string
	// original is the VM whose snapshot it is restored from.
	original *VM
}

// VM is a virtual machine that Palisade didn't launch.
type VM struct {
	spec
	monitor
	// Shell is on the guest's serial port, outside the cgroup that is confined. awaitGuest sets it.
	*daemon.Shell

	rig *Rig
	// box has the VMM's cgroup and network namespace.
	box *daemon.Sandbox
	// netns is a path to that namespace.
	netns string
	dir   string
	tap   tap
	// These are the ends of the terminal that the serial port is on.
	console, serial *os.File

	process *daemon.Process
	// pid is the VMM's, which under a jailer is not that of process.
	pid      int
	launched time.Time
	// id is its sandbox's, once it has one.
	id string
}

// prepare makes a VM's cgroup, network and files. The end of the test kills it.
func (r *Rig) prepare(t *testing.T, s spec) *VM {
	t.Helper()
	_, jailed := r.vmm.(Jailer)
	s.ownNetwork = s.ownNetwork || jailed
	vm := &VM{spec: s, rig: r, dir: r.vmm.home(r.dir, s.name)}
	vm.connect(t)
	harness.Must(t, vm.writeFiles())
	vm.console, vm.serial = openTerminal(t)
	t.Cleanup(func() {
		if t.Failed() {
			vm.explain(t)
		}
		if vm.pid != 0 && !vm.gone() { // the agent may have moved it to another cgroup
			_ = unix.Kill(vm.pid, unix.SIGKILL) // it may be ending already
			r.Until("the end of the VMM", vm.gone)
		}
		harness.Must(t, errors.Join(vm.box.Group.Kill(), os.RemoveAll(vm.dir)))
	})
	return vm
}

func (vm *VM) writeFiles() error {
	err := errors.Join(os.MkdirAll(vm.path(snapshotDir), 0o755), os.WriteFile(vm.path(diskFile), make([]byte, 1<<20), 0o644))
	for _, name := range []string{kernelFile, initramfsFile} {
		err = errors.Join(err, os.Link(filepath.Join(vm.rig.dir, name), vm.path(name)))
	}
	if vm.original == nil {
		return err
	}
	saved, listErr := os.ReadDir(vm.original.path(snapshotDir))
	for _, file := range saved {
		err = errors.Join(err, os.Link(vm.original.path(snapshotDir, file.Name()), vm.path(snapshotDir, file.Name())))
	}
	return errors.Join(err, listErr)
}

func (vm *VM) path(names ...string) string { return filepath.Join(vm.dir, filepath.Join(names...)) }

// launch starts its VMM, and leaves the guest paused or not yet booted.
func (vm *VM) launch(t *testing.T) {
	t.Helper()
	var err error
	vm.monitor, err = vm.rig.vmm.launch(vm)
	harness.Must(t, err)
}

// start starts the VMM's process in the VM's directory, and waits for the socket of its API.
func (vm *VM) start(program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout = vm.dir, vm.serial, vm.serial
	vm.process = vm.box.Start(cmd)
	vm.pid, vm.launched = vm.process.PID(), time.Now()
	vm.rig.Until("the API of "+program, func() bool {
		_, err := os.Stat(vm.path(apiSocket))
		return err == nil || vm.process.Exited() && vm.process.Wait() != 0
	})
}

func (vm *VM) memoryMiB() int {
	if vm.hollow {
		return 128
	}
	return 256
}

func (vm *VM) kernelArguments() string {
	return strings.Join([]string{
		"console=ttyS0 loglevel=2 lsm=landlock,yama,bpf ipv6.disable=1",
		// An emulated host is slow, and keeps poor time.
		"mitigations=off cryptomgr.notests nowatchdog no_timer_check tsc=reliable i8042.noaux i8042.nokbd",
		fmt.Sprintf("address=%s gateway=%s", vm.tap.guest, vm.tap.gateway),
	}, " ")
}

// gone reports whether the VMM has ended.
func (vm *VM) gone() bool { return errors.Is(unix.Kill(vm.pid, 0), unix.ESRCH) }

// explain logs what is needed to understand a failure.
func (vm *VM) explain(t *testing.T) {
	if vm.process != nil {
		t.Logf("the VMM of %s: %s", vm.name, vm.process)
	}
	if vm.Shell != nil {
		console := vm.Stdout()
		t.Logf("its console ends:\n%s", console[max(0, len(console)-3000):])
	}
	if vm.id != "" && !vm.rig.Agent().Exited() {
		events := vm.rig.Palisade("events", vm.id)
		events.Wait()
		t.Logf("its events:\n%.12000s", events.Stdout())
	}
}
