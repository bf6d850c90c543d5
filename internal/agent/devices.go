package agent

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// inventory is the host's devices that are bound to VFIO.
type inventory struct {
	mu      sync.Mutex
	devices []vmm.Device
}

// takeInventory reads the devices again, and tells the kernel if they have changed.
func (a *Agent) takeInventory() ([]vmm.Device, error) {
	a.inventory.mu.Lock()
	defer a.inventory.mu.Unlock()
	devices, err := vmm.Devices()
	if err != nil {
		return nil, fmt.Errorf("list the host's devices: %w", err)
	}
	devices = slices.DeleteFunc(devices, func(d vmm.Device) bool { return len(d.Nodes.Numbers) == 0 })
	if slices.EqualFunc(devices, a.inventory.devices, func(a, b vmm.Device) bool {
		return a.Address == b.Address && a.Group == b.Group && slices.Equal(a.Nodes.Numbers, b.Nodes.Numbers)
	}) {
		return devices, nil
	}
	var nodes []table.DeviceNodes
	for _, d := range devices {
		if !slices.ContainsFunc(nodes, func(n table.DeviceNodes) bool { return n.Group == d.Group }) {
			nodes = append(nodes, d.Nodes)
		}
	}
	if err := a.enforcer.SetDevices(nodes); err != nil {
		return nil, err
	}
	a.inventory.devices = devices
	return devices, nil
}

// grantedGroups returns the IOMMU groups of which p grants every device.
func grantedGroups(p *policies.Policy, devices []vmm.Device) (groups []uint32) {
	for _, d := range devices {
		if !slices.Contains(groups, d.Group) && !slices.ContainsFunc(devices, func(other vmm.Device) bool {
			return other.Group == d.Group && !p.GrantsDevice(other.Address, other.ID)
		}) {
			groups = append(groups, d.Group)
		}
	}
	return groups
}

func groupsOf(devices []*api.PciDevice) (groups []uint32) {
	for _, d := range devices {
		groups = append(groups, d.GetGroup())
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// heldDevices checks a VMM's devices. A problem that one had before stays, as a setting counts when the device is opened.
func heldDevices(held vmm.Holdings, before []*api.PciDevice) (devices []*api.PciDevice, err error) {
	if len(held.Groups) > 0 {
		if devices, err = vmm.CheckDevices(held.Groups); err != nil {
			return nil, err
		}
	}
	for _, d := range devices {
		if i := slices.IndexFunc(before, sameDevice(d)); i >= 0 {
			d.Problems = slices.Concat(d.Problems, before[i].GetProblems())
		}
		d.Problems = merged(d.Problems, nil)
	}
	if held.UnknownDevice {
		devices = append(devices, &api.PciDevice{Group: vmm.NoGroup, Problems: []string{"the VMM holds a VFIO device that can't be identified"}})
	}
	return devices, nil
}

func sameDevice(d *api.PciDevice) func(*api.PciDevice) bool {
	return func(other *api.PciDevice) bool {
		return other.GetAddress() == d.GetAddress() && other.GetGroup() == d.GetGroup()
	}
}

// supportsDevices returns why p doesn't allow the devices that the sandbox holds, if it doesn't.
func (r *record) supportsDevices(p *policies.Policy) error {
	if cause := r.noHostLSM(); cause != "" && p.WantsDevices() {
		return fmt.Errorf("this host's kernel can't enforce %s: %s", describeKeys(keysAmong(p, "devices")), cause)
	}
	for _, d := range r.Devices {
		if d.GetGroup() == vmm.NoGroup {
			return fmt.Errorf("%s, and so can't be granted", d.GetProblems()[0])
		} else if !p.GrantsDevice(d.GetAddress(), d.GetId()) {
			return fmt.Errorf("it holds the device %s (%s), which policy %s doesn't grant; add it to devices.vfio", d.GetAddress(), d.GetId(), p.Name())
		}
	}
	if held := len(groupsOf(r.Devices)); p.MaxDevices() > 0 && held > p.MaxDevices() {
		return fmt.Errorf("it holds %d devices, and policy %s allows %d", held, p.Name(), p.MaxDevices())
	}
	return nil
}

// chooseDevices returns the addresses of the devices for a new VM: safe ones first, up to the policy's limit.
func (a *Agent) chooseDevices(p *policies.Policy) (addresses []string, err error) {
	if !p.WantsDevices() {
		return nil, nil
	}
	devices, err := a.takeInventory()
	if err != nil {
		return nil, err
	}
	refusal := fmt.Errorf("policy %s grants devices, and none of them is bound to VFIO; 'palisade doctor' lists them", p.Name())
	var safe, unsafe []uint32
	for _, group := range grantedGroups(p, devices) {
		checked, err := vmm.CheckDevices([]uint32{group})
		switch owner := a.sandboxes.withDevice(group); {
		case err != nil:
			return nil, err
		case owner != nil:
			refusal = fmt.Errorf("no device that policy %s grants is free: sandbox %s has IOMMU group %d", p.Name(), owner.now().ID, group)
		case slices.ContainsFunc(checked, func(d *api.PciDevice) bool { return len(d.GetProblems()) > 0 }):
			unsafe = append(unsafe, group)
		default:
			safe = append(safe, group)
		}
	}
	chosen := slices.Concat(safe, unsafe)
	if len(chosen) == 0 {
		return nil, refusal
	} else if p.MaxDevices() > 0 {
		chosen = chosen[:min(len(chosen), p.MaxDevices())]
	}
	for _, d := range devices {
		if slices.Contains(chosen, d.Group) {
			addresses = append(addresses, d.Address)
		}
	}
	return addresses, nil
}

// grantDevices tells the kernel which devices the sandbox may open. It leaves
// out those that would weaken the boundary below the policy's risk.
func (s *sandbox) grantDevices(r *record) error {
	p := r.policy.Policy
	if !r.hasMembers() || !p.WantsDevices() && s.granting != nil && len(*s.granting) == 0 {
		return nil
	}
	groups, err := s.grantable(r)
	if err != nil {
		return err
	}
	granting := groups
	if len(groups) > 0 {
		granting = append(slices.Clone(groups), uint32(p.MaxDevices()))
	}
	if s.granting != nil && slices.Equal(*s.granting, granting) {
		return nil
	}
	if err := s.kernel.GrantDevices(groups, p.MaxDevices()); err != nil {
		return err
	}
	s.granting = &granting
	return nil
}

func (s *sandbox) grantable(r *record) ([]uint32, error) {
	p := r.policy.Policy
	if !p.WantsDevices() {
		return nil, nil
	}
	groups := grantedGroups(p, s.agent.inventory.latest())
	if p.Risk() == "low" || r.AcceptWeaker || len(groups) == 0 {
		return groups, nil
	}
	checked, err := vmm.CheckDevices(groups)
	return slices.DeleteFunc(groups, func(group uint32) bool {
		return slices.ContainsFunc(checked, func(d *api.PciDevice) bool { return d.GetGroup() == group && len(d.GetProblems()) > 0 })
	}), err
}

func (i *inventory) latest() []vmm.Device {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.devices
}

// name says which is the first device in d's group, as the kernel knows only the group. d may be nil.
func (i *inventory) name(d *api.PciDevice) {
	if d == nil {
		return
	}
	for _, known := range i.latest() {
		if known.Group == d.GetGroup() {
			d.Address, d.Id = known.Address, known.ID
			return
		}
	}
}

// claimDevices makes the sandbox the owner of devices that it holds.
func (s *sandbox) claimDevices(devices []*api.PciDevice) error {
	for _, group := range groupsOf(devices) {
		if group == vmm.NoGroup {
			continue
		}
		if owner := s.agent.sandboxes.withDevice(group); owner != nil && owner != s {
			return fmt.Errorf("it holds a device of IOMMU group %d, which belongs to sandbox %s", group, owner.now().ID)
		}
		if s.now().hasMembers() {
			if err := s.kernel.ClaimDevice(group); err != nil {
				return err
			}
		}
	}
	return nil
}

// followHeld brings the record and the kernel's owners in line with what a VMM holds.
func (s *sandbox) followHeld(held vmm.Holdings) error {
	r := s.now()
	devices, err := heldDevices(held, r.Devices)
	if err != nil {
		return err
	}
	if err := s.releaseIdle(held); err != nil {
		return err
	}
	kvm := r.VM.KVM || held.KVM
	if kvm == r.VM.KVM && slices.EqualFunc(devices, r.Devices, func(a, b *api.PciDevice) bool { return proto.Equal(a, b) }) {
		return nil
	}
	if err := s.claimDevices(devices); err != nil {
		s.degrade(err)
	}
	err = s.store(func(r *record) {
		r.editVM(func(vm *machine) { vm.KVM = kvm })
		r.Devices = devices
		r.Boundary = r.vmClass()
	})
	s.reportDevices(r.Devices, devices)
	s.reportManifest("its devices changed, and its boundary is " + s.now().Boundary)
	if shortfall, _ := s.now().riskShortfall(r.policy.Policy); shortfall != "" && r.AcceptWeaker && s.now().Boundary != r.Boundary {
		s.report.finding(api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY, shortfall)
	}
	return errors.Join(err, s.recheck())
}

// releaseIdle frees the devices that the VMM has closed. The kernel names the
// owner just before the descriptor exists, so that must be seen twice.
func (s *sandbox) releaseIdle(held vmm.Holdings) error {
	if r := s.now(); !r.hasMembers() || !r.policy.WantsDevices() && len(r.Devices)+len(s.seen.idle) == 0 {
		return nil
	}
	owned, err := s.kernel.Devices()
	idle := slices.DeleteFunc(owned, func(group uint32) bool { return slices.Contains(held.Groups, group) })
	for _, group := range idle {
		if slices.Contains(s.seen.idle, group) {
			err = errors.Join(err, s.kernel.ReleaseDevice(group))
		}
	}
	s.seen.idle = idle
	return err
}

// followOwned reports the devices that a sandbox on this kernel has opened. They are its own until it ends.
func (s *sandbox) followOwned() error {
	r := s.now()
	if !r.onHost() || !r.policy.WantsDevices() {
		return nil
	}
	owned, err := s.kernel.Devices()
	if slices.Sort(owned); err != nil || slices.Equal(owned, groupsOf(r.Devices)) {
		return err
	}
	devices, err := vmm.CheckDevices(owned)
	if err != nil {
		return err
	}
	s.reportDevices(r.Devices, devices)
	return s.store(func(r *record) { r.Devices = devices })
}

// reportDevices tells of the difference between two sets.
func (s *sandbox) reportDevices(before, after []*api.PciDevice) {
	report := func(change api.DeviceChange, devices, except []*api.PciDevice) {
		for _, d := range devices {
			if !slices.ContainsFunc(except, sameDevice(d)) {
				s.report.fromHost(&api.Event{Body: &api.Event_Device{Device: &api.Device{Change: change, Device: d}}})
			}
		}
	}
	report(api.DeviceChange_DEVICE_CHANGE_RELEASED, before, after)
	report(api.DeviceChange_DEVICE_CHANGE_ASSIGNED, after, before)
}
