package enforcer

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// ErrDeviceOwned is what a DeviceOwnedError wraps.
var ErrDeviceOwned = errors.New("another sandbox owns the device")

// DeviceOwnedError says which sandbox owns an IOMMU group.
type DeviceOwnedError struct {
	Group uint32
	// Sandbox is the owner's number.
	Sandbox uint32
}

func (e *DeviceOwnedError) Error() string {
	return fmt.Sprintf("IOMMU group %d belongs to sandbox %d", e.Group, e.Sandbox)
}

func (e *DeviceOwnedError) Unwrap() error { return ErrDeviceOwned }

// unknownGroup is nobody's, and is never granted. A refusal has it if the group can't be told.
const unknownGroup = uint32(bpf.TasksDeviceGroupUNKNOWN_GROUP)

// deviceFacts is a part of the programs' devices map.
type deviceFacts map[bpf.TasksDeviceKey]uint64

func deviceKey(fact bpf.TasksDeviceFact, scope uint32, id uint64) bpf.TasksDeviceKey {
	return bpf.TasksDeviceKey{Fact: uint32(fact), Scope: scope, Id: id}
}

// GrantDevices replaces the IOMMU groups that the sandbox's members may open, which at first are none. The sandbox
// becomes a group's owner as a member opens it, unless it has limit groups already; 0 is no limit. What it owns
// stays its own until ReleaseDevice. It may come before Confine.
func (s *Sandbox) GrantDevices(groups []uint32, limit int) error {
	if limit < 0 {
		return fmt.Errorf("grant devices to sandbox %d: the limit can't be %d", s.number, limit)
	}
	most, want := uint64(limit), deviceFacts{}
	if limit == 0 {
		most = math.MaxUint64
	}
	groups = slices.DeleteFunc(slices.Clone(groups), func(group uint32) bool { return group == unknownGroup })
	for _, group := range groups {
		want[deviceKey(bpf.TasksDeviceFactDEVICE_GRANT, s.number, uint64(group))] = most
	}
	return s.changeDevices(groups, func(t *taskPrograms) error { return s.writeGrants(t, want) })
}

// ClaimDevice makes the sandbox the owner of a group that it holds already, whatever it is granted.
// If another owns the group, the error is a *DeviceOwnedError.
func (s *Sandbox) ClaimDevice(group uint32) error {
	if group == unknownGroup {
		return fmt.Errorf("give sandbox %d a device: it has no IOMMU group", s.number)
	}
	return s.changeDevices([]uint32{group}, func(t *taskPrograms) error {
		request := bpf.TasksOwnershipRequest{Sandbox: s.number, Group: group}
		switch err := run(t.current, bpf.TasksProgOwnDevice, &request); {
		case err != nil:
			return err
		case request.Owner == 0:
			return fmt.Errorf("there is no room to record the owner of IOMMU group %d", group)
		case request.Owner != s.number:
			return &DeviceOwnedError{Group: group, Sandbox: request.Owner}
		}
		return nil
	})
}

// ReleaseDevice frees a group for others, if it is the sandbox's. It closes no descriptor.
func (s *Sandbox) ReleaseDevice(group uint32) error {
	return s.changeDevices(nil, func(t *taskPrograms) error { return s.release(t, group) })
}

// Devices returns, in order, the groups that the sandbox owns.
func (s *Sandbox) Devices() ([]uint32, error) {
	t := s.enforcer.tasks.Load()
	if t == nil {
		return nil, nil
	}
	// Most sandboxes have none, and are spared a pass over the map.
	var held uint64
	if err := t.maps[bpf.TasksMapDevices].Lookup(s.heldKey(), &held); err != nil || held == 0 {
		return nil, ignoreMissing(err)
	}
	owners, err := t.deviceFacts(func(key bpf.TasksDeviceKey) bool { return key.Fact == uint32(bpf.TasksDeviceFactDEVICE_OWNER) })
	var groups []uint32
	for key, owner := range owners {
		if owner == uint64(s.number) {
			groups = append(groups, uint32(key.Id))
		}
	}
	slices.Sort(groups)
	return groups, err
}

func (s *Sandbox) heldKey() bpf.TasksDeviceKey {
	return deviceKey(bpf.TasksDeviceFactDEVICE_HELD, s.number, 0)
}

// changeDevices calls change if the sandbox has ever had devices, or is about to gain some. Only the latter loads the programs.
func (s *Sandbox) changeDevices(gained []uint32, change func(*taskPrograms) error) (err error) {
	s.confinement.mu.Lock()
	defer s.confinement.mu.Unlock()
	t := s.enforcer.tasks.Load()
	switch {
	case len(gained) == 0:
		if t != nil {
			if err = t.maps[bpf.TasksMapDevices].Lookup(s.heldKey(), new(uint64)); err == nil {
				err = change(t)
			}
		}
	case s.confinement.removed:
		return s.errRemoved()
	default:
		if t, err = s.enforcer.loadTasks(); err == nil {
			err = t.maps[bpf.TasksMapDevices].Update(s.heldKey(), uint64(0), ebpf.UpdateNoExist)
		}
		if err == nil || errors.Is(err, ebpf.ErrKeyExist) {
			err = change(t)
		}
	}
	if err := ignoreMissing(err); err != nil {
		return fmt.Errorf("change the devices of sandbox %d: %w", s.number, err)
	}
	return nil
}

func (s *Sandbox) release(t *taskPrograms, group uint32) error {
	return run(t.current, bpf.TasksProgOwnDevice, &bpf.TasksOwnershipRequest{Sandbox: s.number, Group: group, Release: 1})
}

func (s *Sandbox) writeGrants(t *taskPrograms, want deviceFacts) error {
	return t.replaceDeviceFacts(want, func(key bpf.TasksDeviceKey) bool {
		return key.Fact == uint32(bpf.TasksDeviceFactDEVICE_GRANT) && key.Scope == s.number
	})
}

// dropDevices leaves nothing of a sandbox that has no members. Its count goes last, as that shows what is left to do.
func (s *Sandbox) dropDevices(t *taskPrograms) error {
	if err := t.maps[bpf.TasksMapDevices].Lookup(s.heldKey(), new(uint64)); err != nil {
		return ignoreMissing(err)
	}
	groups, err := s.Devices()
	errs := []error{err, s.writeGrants(t, nil)}
	for _, group := range groups {
		errs = append(errs, s.release(t, group))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("release the devices: %w", err)
	}
	return t.maps[bpf.TasksMapDevices].Delete(s.heldKey())
}

// deviceFacts reads a part of the map. A batch takes each bucket whole, so entries that come and go hide no others.
func (t *taskPrograms) deviceFacts(within func(bpf.TasksDeviceKey) bool) (deviceFacts, error) {
	const batch = 256
	facts, keys, values := deviceFacts{}, make([]bpf.TasksDeviceKey, batch), make([]uint64, batch)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := t.maps[bpf.TasksMapDevices].BatchLookup(cursor, keys, values, nil)
		if err := ignoreMissing(err); err != nil {
			return nil, fmt.Errorf("read the state of the devices: %w", err)
		}
		for i, key := range keys[:n] {
			if within(key) {
				facts[key] = values[i]
			}
		}
		if err != nil {
			return facts, nil
		}
	}
}

// replaceDeviceFacts makes want a part of the map. An entry that stays the same is never missing.
func (t *taskPrograms) replaceDeviceFacts(want deviceFacts, within func(bpf.TasksDeviceKey) bool) error {
	have, err := t.deviceFacts(within)
	if err != nil {
		return err
	}
	devices, changed := t.maps[bpf.TasksMapDevices], maps.Clone(want)
	for key, value := range have {
		if wanted, ok := want[key]; !ok {
			err = errors.Join(err, ignoreMissing(devices.Delete(key)))
		} else if wanted == value {
			delete(changed, key)
		}
	}
	for key, value := range changed {
		if putErr := devices.Put(key, value); putErr != nil {
			return fmt.Errorf("record a device (the limit is %d nodes, grants and owners): %w", devices.MaxEntries(), putErr)
		}
	}
	return err
}
