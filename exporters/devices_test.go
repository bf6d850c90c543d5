package exporters_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func refusedDevice(reason api.Reason) *api.Event {
	event := sample.Device(api.DeviceChange_DEVICE_CHANGE_REFUSED, &api.PciDevice{Group: 7})
	event.Process = sample.Cat()
	return sample.Judged(event, &api.Verdict{Action: api.Action_ACTION_DENY, Reason: reason, Rule: "default"})
}

func TestDeviceEvents(t *testing.T) {
	for want, event := range map[string]*api.Event{
		"1010/1 device.assigned action=0 severity=1 {0000:41:00.0 0000:41:00.0 10de:2330} [a b]": sample.Judged(sample.Device(api.DeviceChange_DEVICE_CHANGE_ASSIGNED, sample.GPU("a", "b")), nil),
		"1010/2 device.released action=0 severity=1 {0000:41:00.0 0000:41:00.0 10de:2330} []":    sample.Judged(sample.Device(api.DeviceChange_DEVICE_CHANGE_RELEASED, sample.GPU()), nil),
		"1010/1 device.denied action=2 severity=3 {IOMMU group 7  } []":                          refusedDevice(api.Reason_REASON_DEVICE_IN_USE),
	} {
		e := ocsftest.Check(t, event)
		equal(t, "event", fmt.Sprintf("%d/%d %s action=%d severity=%d %v %v",
			e.ClassUID, e.ActivityID, e.Metadata.EventCode, e.ActionID, e.SeverityID, e.PeripheralDevice, e.Unmapped.Device.Problems), want)
		equal(t, "group", e.Unmapped.Device.Group, 7)
	}
}

func TestADeviceThatCannotBeIdentifiedHasNoGroup(t *testing.T) {
	event := refusedDevice(api.Reason_REASON_DEVICE_NOT_GRANTED)
	event.GetDevice().Device.Group = math.MaxUint32
	var out strings.Builder
	export(t, exporters.NewText(&out), event)
	e := ocsftest.Check(t, event)
	equal(t, "name", e.PeripheralDevice.Name, "unknown")
	equal(t, "has a group", strings.Contains(e.Line, "iommu_group"), false)
	equal(t, out.String(), strings.HasPrefix(out.String(), "palisade: denied an unknown device by"), true)
}

func TestAGuestsClaimIsMarked(t *testing.T) {
	event := sample.Judged(sample.Claimed(api.ConnectionState_CONNECTION_STATE_OPENED), nil)
	e := ocsftest.Check(t, event)
	equal(t, "claim", []string{e.Actor.Process.File.Path, e.Actor.Process.ParentProcess.Name, e.Actor.AppUID, e.Unmapped.ActorClaimedBy}, []string{"/usr/bin/cat", "sh", "a", "guest"})

	event.Process = sample.Cat().Parent
	e = ocsftest.Check(t, event)
	equal(t, "what the host knows comes first", []string{e.Actor.Process.Name, e.Unmapped.ActorClaimedBy}, []string{"sh", ""})
	equal(t, "no claim", ocsftest.Check(t, sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_OPENED), nil)).Unmapped.ActorClaimedBy, "")
}

func TestAnEscapeOutranksEverything(t *testing.T) {
	escape := sample.Judged(sample.Finding(api.FindingKind_FINDING_KIND_VMM_ESCAPE, "x"), nil)
	escape.Process = sample.Cat()
	e := ocsftest.Check(t, escape)
	equal(t, "escape", fmt.Sprintln(e.Metadata.EventCode, e.SeverityID, e.Actor.Process.PID), "finding.vmm_escape 5 4\n")
	for _, kind := range []api.FindingKind{api.FindingKind_FINDING_KIND_GUEST_SILENT, api.FindingKind_FINDING_KIND_UNREPORTED_TRAFFIC, api.FindingKind_FINDING_KIND_SEQUENCE_GAP} {
		equal(t, kind.String(), ocsftest.Check(t, sample.Judged(sample.Finding(kind, "x"), nil)).SeverityID, 4)
	}
	equal(t, "its denial", ocsftest.Check(t, sample.Judged(sample.Read("/a"), sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_VMM_CONFINED))).SeverityID, 4)
}

func TestAChangedManifestIsWritten(t *testing.T) {
	e := ocsftest.Check(t, sample.Judged(sample.Reconfigured(), nil))
	equal(t, "code", e.Metadata.EventCode, "sandbox.reconfigured")
	equal(t, "manifest", e.Unmapped.Manifest, ocsftest.Manifest{
		Boundary: "microvm-unsafe-dma", VMM: "qemu", Controls: []ocsftest.Control{}, Uncovered: []string{},
		Devices: []ocsftest.Device{{Address: "0000:41:00.0", ID: "10de:2330", Group: 7, Problems: []string{"no reset"}}, {Group: 9}},
	})
}

func TestTextOfDevicesAndClaims(t *testing.T) {
	var out strings.Builder
	export(t, exporters.NewText(&out, exporters.WithAll()),
		sample.Judged(sample.Device(api.DeviceChange_DEVICE_CHANGE_ASSIGNED, sample.GPU("no reset")), nil),
		sample.Judged(sample.Device(api.DeviceChange_DEVICE_CHANGE_RELEASED, sample.GPU()), nil),
		refusedDevice(api.Reason_REASON_DEVICE_NOT_GRANTED),
		sample.Judged(sample.Reconfigured(), nil),
		sample.Judged(sample.Claimed(api.ConnectionState_CONNECTION_STATE_OPENED), nil),
		sample.Judged(sample.Claimed(api.ConnectionState_CONNECTION_STATE_REFUSED), sample.Deny()),
		sample.Judged(sample.Exec(), sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_VMM_CONFINED)),
	)
	equal(t, "lines", strings.ReplaceAll(out.String(), "2023-11-14T22:13:20.123Z box ", ""), `assigned device 0000:41:00.0 [10de:2330], which is unsafe: no reset
released device 0000:41:00.0 [10de:2330]
denied IOMMU group 7 by /usr/bin/cat (the policy doesn't grant the device, or devices.max is reached) [pid 4]
sandbox reconfigured: it got a device; now boundary microvm-unsafe-dma, vmm qemu, device 0000:41:00.0 [10de:2330] unsafe, IOMMU group 9
allowed tcp to 192.0.2.1:443 [by /usr/bin/cat, pid 4, says the guest]
denied tcp to 192.0.2.1:443 (rule agent.yaml:7) [by /usr/bin/cat, pid 4, says the guest]
denied exec /usr/bin/cat by sh [/usr/bin/dash] (the VMM is confined) [pid 3]
`)
}
