package enforcer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// hostDevices waits for the task programs to be loaded. A field is nil until it is set, and what is pinned stands till then.
type hostDevices struct {
	mu        sync.Mutex
	nodes     deviceFacts
	delegates []string
}

// SetDevices lists every VFIO group on the host, and must be called again when a device is rebound.
// Members are refused a VFIO node that is not listed. It loads no programs.
func (e *Enforcer) SetDevices(groups []table.DeviceNodes) error {
	const minorBits = 20 // the kernel's own form of a device number
	nodes := deviceFacts{}
	for _, group := range groups {
		for _, number := range group.Numbers {
			id := uint64(unix.Major(number))<<minorBits | uint64(unix.Minor(number))
			nodes[deviceKey(bpf.TasksDeviceFactDEVICE_NODE, 0, id)] = uint64(group.Group)
		}
	}
	d := &e.devices
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nodes = nodes
	if t := e.tasks.Load(); t != nil {
		return d.writeNodes(t)
	}
	return nil
}

// SetDeviceDelegates names the programs that may, outside any sandbox, open a device that a sandbox owns, to pass
// it on. If another file takes one's path, Repair admits that too. It loads no programs.
func (e *Enforcer) SetDeviceDelegates(programs []string) error {
	delegates := []string{}
	for _, program := range programs {
		info, err := os.Stat(program)
		if err == nil && (!filepath.IsAbs(program) || !info.Mode().IsRegular()) {
			err = errors.New("it is not the absolute path of a file")
		}
		if err != nil {
			return fmt.Errorf("%s can't be a device delegate; name an installed program: %w", program, err)
		}
		delegates = append(delegates, program)
	}
	d := &e.devices
	d.mu.Lock()
	defer d.mu.Unlock()
	d.delegates = delegates
	if t := e.tasks.Load(); t != nil {
		return d.writeDelegates(t)
	}
	return nil
}

func (d *hostDevices) write(t *taskPrograms) error {
	return errors.Join(d.writeNodes(t), d.writeDelegates(t))
}

func (d *hostDevices) writeNodes(t *taskPrograms) error {
	if d.nodes == nil {
		return nil
	}
	return t.replaceDeviceFacts(d.nodes, func(key bpf.TasksDeviceKey) bool { return key.Fact == uint32(bpf.TasksDeviceFactDEVICE_NODE) })
}

func (d *hostDevices) writeDelegates(t *taskPrograms) error {
	if d.delegates == nil {
		return nil
	}
	want, err := d.identifyDelegates(t)
	if err != nil {
		return err
	}
	return t.replaceDeviceFacts(want, func(key bpf.TasksDeviceKey) bool { return key.Fact == uint32(bpf.TasksDeviceFactDEVICE_DELEGATE) })
}

// identifyDelegates leaves out a program that has gone, as one does for a moment when its package is upgraded.
func (d *hostDevices) identifyDelegates(t *taskPrograms) (deviceFacts, error) {
	facts := deviceFacts{}
	for _, program := range d.delegates {
		fd, err := unix.Open(program, unix.O_PATH|unix.O_CLOEXEC, 0)
		if isGone(err) {
			continue
		}
		request := bpf.TasksIdentifyRequest{Fd: int64(fd)}
		if err == nil {
			err = errors.Join(run(t.current, bpf.TasksProgIdentify, &request), unix.Close(fd))
		}
		if err != nil {
			return nil, fmt.Errorf("identify the device delegate %s: %w", program, err)
		}
		facts[deviceKey(bpf.TasksDeviceFactDEVICE_DELEGATE, request.File.Device, request.File.Inode)] = uint64(request.File.Generation)
	}
	return facts, nil
}

// refreshDelegates admits the files that have taken the delegates' paths. Those that had them may still be running.
func (e *Enforcer) refreshDelegates() []Fault {
	d := &e.devices
	d.mu.Lock()
	defer d.mu.Unlock()
	t := e.tasks.Load()
	if t == nil {
		return nil
	}
	facts, err := d.identifyDelegates(t)
	for key, generation := range facts {
		var known uint64
		if t.maps[bpf.TasksMapDevices].Lookup(key, &known) != nil || known != generation {
			err = errors.Join(err, t.maps[bpf.TasksMapDevices].Put(key, generation))
		}
	}
	if err != nil {
		return []Fault{{What: "a device delegate could not be checked", Err: err}}
	}
	return nil
}
