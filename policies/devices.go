package policies

import (
	"math"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// WantsDevices reports whether the policy grants any device.
func (p *Policy) WantsDevices() bool { return len(p.settings.Devices.VFIO) > 0 }

// GrantsDevice reports whether the policy grants the PCI device at address, such
// as 0000:41:00.0, whose id is VENDOR:DEVICE. Audit mode grants nothing more.
func (p *Policy) GrantsDevice(address, id string) bool {
	address, id = strings.ToLower(address), strings.ToLower(id)
	return slices.ContainsFunc(p.settings.Devices.VFIO, func(device document.Device) bool {
		grant := string(device)
		if vendor, all := strings.CutSuffix(grant, "*"); all {
			return strings.HasPrefix(id, vendor)
		}
		return grant == address || grant == id
	})
}

// MaxDevices returns how many IOMMU groups a sandbox may hold, or 0 for any number.
func (p *Policy) MaxDevices() int { return int(min(p.settings.Devices.Max, math.MaxInt32)) }
