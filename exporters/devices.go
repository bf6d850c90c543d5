package exporters

import (
	"fmt"
	"math"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// unknownGroup stands for the IOMMU group of a device that could not be identified.
const unknownGroup = math.MaxUint32

// deviceChange returns the second half of a device event's code, and its activity.
func deviceChange(device *api.Device) (string, activity) {
	switch device.GetChange() {
	case api.DeviceChange_DEVICE_CHANGE_ASSIGNED:
		return "assigned", activity{1, "Connect"}
	case api.DeviceChange_DEVICE_CHANGE_RELEASED:
		return "released", activity{2, "Disconnect"}
	case api.DeviceChange_DEVICE_CHANGE_REFUSED:
		return string(denied), activity{1, "Connect"}
	default:
		return "unknown", activity{0, "Unknown"}
	}
}

// peripheral writes what OCSF has a place for. A device needs a name even if only its group is known.
func (o *ocsf) peripheral(d *api.PciDevice) {
	o.raw(`,"peripheral_device":{"type_id":99,"type":"PCI"`)
	if address := d.GetAddress(); address != "" {
		o.text(`,"name":`, address)
		o.text(`,"uid":`, address)
	} else if d.GetGroup() == unknownGroup {
		o.raw(`,"name":"unknown"`)
	} else {
		o.int(`,"name":"IOMMU group `, int64(d.GetGroup()))
		o.raw(`"`)
	}
	o.optional(`,"model":`, []byte(d.GetId()))
	o.raw(`}`)
}

// pciDevice writes all of a device, for unmapped.
func (o *ocsf) pciDevice(lead string, d *api.PciDevice) {
	o.raw(lead)
	o.text(`{"address":`, d.GetAddress())
	o.text(`,"id":`, d.GetId())
	if group := d.GetGroup(); group != unknownGroup {
		o.int(`,"iommu_group":`, int64(group))
	}
	if problems := d.GetProblems(); len(problems) > 0 {
		o.raw(`,"problems":[`)
		for i, problem := range problems {
			o.text(comma(i), problem)
		}
		o.raw(`]`)
	}
	o.raw(`}`)
}

func describeDevice(d *api.PciDevice) string {
	if d.GetAddress() == "" {
		if d.GetGroup() == unknownGroup {
			return "an unknown device"
		}
		return fmt.Sprint("IOMMU group ", d.GetGroup())
	}
	name := "device " + shownName([]byte(d.Address))
	if d.Id != "" {
		name += " [" + shownName([]byte(d.Id)) + "]"
	}
	return name
}

func describeDeviceChange(device *api.Device) string {
	what, _ := deviceChange(device)
	line := what + " " + describeDevice(device.GetDevice())
	if problems := device.GetDevice().GetProblems(); len(problems) > 0 {
		line += ", which is unsafe: " + sentence(strings.Join(problems, "; "))
	}
	return line
}
