// Package qemu starts QEMU microVMs.
package qemu

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/privilege"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

// Config describes a VM. The caller keeps its files, and may close them once
// Start returns.
type Config struct {
	KVM             bool
	MemoryMiB, CPUs int
	// Kernel is the path of the image to boot, and Arguments ends its command line.
	Kernel    string
	Arguments string
	Initramfs *os.File
	// Ports are virtio-serial ports, by name, and Shares are connections to virtiofsd, by tag.
	Ports, Shares []Socket
	Disk          *Disk
	Tap           *os.File
	MAC           net.HardwareAddr
	// Devices are the PCI addresses of those to pass through.
	Devices []string
	Cgroup  string
}

// Socket is a socket and the name by which the guest knows it.
type Socket struct {
	Name string
	File *os.File
	// Listening has QEMU accept one connection at a time. Otherwise File is connected.
	Listening bool
}

// Find returns the path of QEMU.
func Find() (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%w; install %s, or pass --boundary process", err, debianPackage)
	}
	return path, nil
}

// Start starts QEMU under its seccomp filter, with no capabilities and no
// network of its own. The process's output includes the guest's console.
func Start(config Config) (*child.Process, error) {
	path, err := Find()
	if err != nil {
		return nil, err
	}
	kernel, err := os.Open(config.Kernel)
	if err != nil {
		return nil, err
	}
	defer func() { _ = kernel.Close() }()

	var line commandLine
	line.machine(config, kernel)
	line.devices(config)
	line.passthrough(config.Devices)
	spec := child.Spec{
		Path: path, Args: line.args, Files: line.files, Cgroup: config.Cgroup,
		Namespaces: unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		Prepare:    privilege.DropOnExec,
	}
	if len(config.Devices) > 0 {
		return startLocking(spec, config.MemoryMiB)
	}
	return child.Start(spec)
}

// commandLine refers to files only by descriptor, so no path needs quoting.
type commandLine struct {
	args  []string
	files []*os.File
}

func (c *commandLine) add(args ...string) { c.args = append(c.args, args...) }

// pass returns the index of file among those that QEMU inherits.
func (c *commandLine) pass(file *os.File) int {
	c.files = append(c.files, file)
	return len(c.files) - 1
}

func (c *commandLine) machine(config Config, kernel *os.File) {
	c.add("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", machine, "-m", strconv.Itoa(config.MemoryMiB), "-smp", strconv.Itoa(config.CPUs),
		"-global", "virtio-mmio.force-legacy=false")
	arguments := []string{platformArguments, "panic=-1", "lsm=landlock,yama,bpf", "cryptomgr.notests"}
	if config.KVM {
		c.add("-accel", "kvm", "-cpu", "host")
	} else {
		// With a thread for each CPU, QEMU 7.2 can keep a stale translation of code that the guest's
		// kernel patches, as it does to attach a program, and the guest then hangs.
		c.add("-accel", "tcg,thread=single", "-cpu", emulatedCPU)
		arguments = append(arguments, emulationArguments()...)
	}
	if len(config.Shares) > 0 { // virtiofsd maps the guest's memory
		c.add("-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on", config.MemoryMiB), "-machine", "memory-backend=ram")
	}
	c.add("-kernel", child.FDPath(c.pass(kernel)), "-append", strings.Join(append(arguments, config.Arguments), " "))
	if config.Initramfs != nil {
		c.add("-initrd", child.FDPath(c.pass(config.Initramfs)))
	}
}

func (c *commandLine) devices(config Config) {
	if len(config.Ports) > 0 {
		c.add("-device", fmt.Sprintf("virtio-serial-device,max_ports=%d", len(config.Ports)+1))
	}
	for _, port := range config.Ports {
		c.add("-device", fmt.Sprintf("virtserialport,chardev=%s,name=%s", c.socket(port), port.Name))
	}
	for _, share := range config.Shares {
		c.add("-device", fmt.Sprintf("vhost-user-fs-device,chardev=%s,tag=%s", c.socket(share), share.Name))
	}
	if disk := config.Disk; disk != nil {
		// QEMU holds the image only for reading. What the guest writes, such as
		// a replayed journal, goes to a snapshot that has no name.
		c.add("-add-fd", fmt.Sprintf("fd=%d,set=1", child.FD(c.pass(disk.File))),
			"-drive", "id=root,if=none,snapshot=on,file=/dev/fdset/1,format="+disk.Format,
			"-device", "virtio-blk-device,drive=root")
	}
	if config.Tap != nil {
		c.add("-netdev", fmt.Sprintf("tap,id=link,fd=%d", child.FD(c.pass(config.Tap))),
			"-device", "virtio-net-device,netdev=link,mac="+config.MAC.String())
	}
}

// socket adds a character device and returns its ID.
func (c *commandLine) socket(socket Socket) string {
	fd := child.FD(c.pass(socket.File))
	id := fmt.Sprintf("socket%d", fd)
	device := fmt.Sprintf("socket,id=%s,fd=%d", id, fd)
	if socket.Listening {
		device += ",server=on,wait=off"
	}
	c.add("-chardev", device)
	return id
}
