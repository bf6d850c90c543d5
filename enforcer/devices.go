package enforcer

import (
	"errors"
	"fmt"

	"github.com/palisade-sandbox/palisade/internal/table"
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

var errNoDevices = fmt.Errorf("this build's programs don't police devices: %w", errors.ErrUnsupported)

func noDevices(n int) error {
	if n > 0 {
		return errNoDevices
	}
	return nil
}

// SetDevices lists every VFIO group on the host.
func (e *Enforcer) SetDevices(groups []table.DeviceNodes) error { return noDevices(len(groups)) }

// SetDeviceDelegates names the programs that may open a device that a sandbox owns.
func (e *Enforcer) SetDeviceDelegates(programs []string) error { return noDevices(len(programs)) }

// GrantDevices replaces the IOMMU groups that the sandbox's members may open.
func (s *Sandbox) GrantDevices(groups []uint32, _ int) error { return noDevices(len(groups)) }

// ClaimDevice makes the sandbox the owner of a group that it holds already.
func (s *Sandbox) ClaimDevice(uint32) error { return errNoDevices }

// ReleaseDevice frees a group for others.
func (s *Sandbox) ReleaseDevice(uint32) error { return errNoDevices }

// Devices returns the groups that the sandbox owns.
func (s *Sandbox) Devices() ([]uint32, error) { return nil, nil }
