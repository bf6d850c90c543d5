package vfio

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

const (
	port, first, second = "0000:00:01.0", "0000:41:00.0", "0000:41:00.1"
	bound               = "vfio-pci"
)

// slot is a root port with one card behind it.
func slot(functions ...function) []function {
	for i := range functions {
		functions[i].place = fmt.Sprintf("%s/0000:41:00.%d", port, i)
	}
	return append(functions, function{port, bridge, 1, "pcieport", "pm"})
}

func loneGPU(t *testing.T) Host {
	return newHost(t, slot(function{class: display, group: 7, driver: bound, reset: "flr bus"})...)
}

// expect takes, for each device that should be judged, a part of each of its problems.
func expect(t *testing.T, h Host, groups []uint32, want map[string][]string) {
	t.Helper()
	judged, err := h.Check(groups)
	must(t, err)
	if len(judged) != len(want) {
		t.Fatalf("got %v, want %q", judged, want)
	}
	for _, d := range judged {
		parts, ok := want[d.Address]
		if !ok || !slices.EqualFunc(d.Problems, parts, strings.Contains) {
			t.Errorf("%s has the problems %q, want %q", d.Address, d.Problems, parts)
		}
		for _, problem := range d.Problems {
			if strings.Count(problem, "; ") != 1 {
				t.Errorf("%q is not a cause and a remedy", problem)
			}
		}
	}
}

func TestGroupsAndResets(t *testing.T) {
	type problems = map[string][]string
	gpu := function{class: display, group: 7, driver: bound, reset: "flr bus"}
	oldGPU := function{class: display, group: 7, driver: bound, reset: "bus"}
	for name, test := range map[string]struct {
		functions []function
		held      []uint32
		want      problems
	}{
		"alone":                 {slot(gpu), []uint32{7, 7}, problems{first: nil}},
		"alone, with bus reset": {slot(oldGPU), []uint32{7}, problems{first: nil}},
		"with its audio":        {slot(gpu, function{class: audio, group: 7, driver: bound}), []uint32{7}, problems{first: nil, second: nil}},
		"audio on the host": {
			slot(gpu, function{class: audio, group: 7, driver: "snd_hda_intel"}), []uint32{7},
			problems{first: {"shares IOMMU group 7 with 0000:41:00.1, which is bound to snd_hda_intel"}},
		},
		"audio unbound": {
			slot(oldGPU, function{class: audio, group: 7}), []uint32{7},
			problems{first: {"which has no driver", "only with its bus, which it shares with 0000:41:00.1"}},
		},
		"audio on a bus that has no reset": {
			slot(function{class: display, group: 7, driver: bound, reset: "flr"}, function{class: audio, group: 7, driver: bound}), []uint32{7},
			problems{first: nil, second: {"can't be reset"}},
		},
		"bus shared with another sandbox": {
			slot(oldGPU, function{class: network, group: 8, driver: bound, reset: "flr"}), []uint32{7},
			problems{first: {"only with its bus, which it shares with 0000:41:00.1"}},
		},
		"the other side of that bus": {slot(oldGPU, function{class: network, group: 8, driver: bound, reset: "flr"}), []uint32{8}, problems{second: nil}},
		"the whole of that bus": {
			slot(oldGPU, function{class: network, group: 8, driver: bound, reset: "flr"}), []uint32{8, 7}, problems{first: nil, second: nil},
		},
		"bus shared with a bridge": {slot(oldGPU, function{class: bridge, group: 7, driver: "pcieport"}), []uint32{7}, problems{first: {"only with its bus"}}},
		"group shared with bridges": {
			[]function{{"0000:00:00.0", "0x060000", 7, "", ""}, {port, bridge, 7, "pcieport", ""}, {port + "/" + first, display, 7, bound, "bus"}},
			[]uint32{7}, problems{first: nil},
		},
		"group shared with another slot": {
			append(slot(gpu), function{"0000:00:02.0/0000:42:00.0", network, 7, "ixgbe", "flr"}), []uint32{7}, problems{first: {"with 0000:42:00.0"}},
		},
		"on the root bus": {
			[]function{{"0000:00:02.0", display, 7, bound, ""}, {"0000:00:03.0", display, 8, bound, "flr"}}, []uint32{7, 8},
			problems{"0000:00:02.0": {"can't be reset"}, "0000:00:03.0": nil},
		},
		"resets turned off": {slot(function{class: display, group: 7, driver: bound, reset: " "}), []uint32{7}, problems{first: {"turned off"}}},
		"an unknown group":  {slot(gpu), []uint32{7, 99}, problems{first: nil, "": {"group 99 has no PCI device"}}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, newHost(t, test.functions...), test.held, test.want) })
	}
}

func TestHostSettings(t *testing.T) {
	const unsafeInterrupts = "/parameters/allow_unsafe_interrupts"
	for _, test := range []struct{ file, text, problem string }{
		{"proc/cmdline", "ro pcie_acs_override=downstream,multifunction quiet", "pcie_acs_override"},
		{"proc/cmdline", `"pcie-acs-override=id:8086:1901"`, "pcie_acs_override"},
		{"proc/cmdline", "BOOT_IMAGE=/vmlinuz-pcie_acs_override=1 iommu=pt", ""},
		{"sys/module/vfio_iommu_type1" + unsafeInterrupts, "Y", "vfio_iommu_type1.allow_unsafe_interrupts"},
		{"sys/module/vfio_iommu_type1" + unsafeInterrupts, "N", ""},
		{"sys/module/iommufd" + unsafeInterrupts, "Y", "iommufd.allow_unsafe_interrupts"},
		{"sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y", ""},
		{"sys/kernel/iommu_groups/7/name", "vfio-noiommu", "no-IOMMU mode"},
		{"sys/kernel/iommu_groups/7/devices/AMDI0020:00", "", "isn't a PCI device"},
	} {
		h := loneGPU(t)
		h.write(t, test.file, test.text)
		var want []string
		if test.problem != "" {
			want = []string{test.problem}
		}
		expect(t, h, []uint32{7}, map[string][]string{first: want})
		if s, err := h.Settings(); err != nil || !s.IOMMU || s.NoIOMMUMode != strings.HasSuffix(test.file, "noiommu_mode") {
			t.Errorf("with %s: %+v, %v", test.file, s, err)
		}
	}
}

func TestHostWithoutAnIOMMU(t *testing.T) {
	h := newHost(t, function{"0000:00:02.0", display, noIOMMU, "nvidia", "flr"}, function{"0000:00:03.0", network, noIOMMU, "ixgbe", "flr"})
	devices, err := h.Devices()
	must(t, err)
	if len(devices) != 1 || devices[0].Group != NoGroup {
		t.Fatalf("got %+v", devices)
	}
	problems, err := h.Problems(devices[0], []uint32{NoGroup})
	if err != nil || !slices.EqualFunc(problems, []string{"bound to nvidia", "no IOMMU serves it"}, strings.Contains) {
		t.Errorf("got %q, %v", problems, err)
	}
	if s, err := h.Settings(); s.IOMMU || err != nil {
		t.Errorf("got %+v, %v", s, err)
	}
	if devices, err := newHost(t).Devices(); len(devices) != 0 || err != nil {
		t.Errorf("without PCI: %v, %v", devices, err)
	}
}

func TestListing(t *testing.T) {
	h := newHost(t,
		function{port, bridge, 7, "pcieport", ""},
		function{port + "/" + first, display, 7, "nvidia", "flr"},
		function{port + "/" + second, audio, 7, "", ""},
		function{"0000:00:02.0", network, 0, "ixgbe", "flr"},
		function{"0000:00:03.0", "0x120000", 3, "amdgpu", "flr"},
		function{"0000:00:04.0", "0x068000", 4, bound, "flr"}, // A switch between GPUs.
		function{"0000:00:05.0", network, 5, "mlx5_vfio_pci", "flr"},
	)
	h.write(t, "sys/bus/pci/devices/0000:00:05.0/vfio-dev/vfio1/dev", "511:1")
	h.link(t, "sys/bus/pci/devices/0000:00:06.0", "removed")
	devices, err := h.Devices()
	must(t, err)
	var got []string
	for _, d := range devices {
		got = append(got, fmt.Sprintln(d.Address, d.ID, d.Group, d.Driver, d.GPU(), d.Bound))
	}
	if diff := cmp.Diff(`0000:00:03.0 10de:0e0f 3 amdgpu true false
0000:00:04.0 10de:0e0f 4 vfio-pci false true
0000:00:05.0 10de:0e0f 5 mlx5_vfio_pci false true
0000:41:00.0 10de:0e0f 7 nvidia true false
0000:41:00.1 10de:0e0f 7  false false
`, strings.Join(got, "")); diff != "" {
		t.Error(diff)
	}
}

func TestNodes(t *testing.T) {
	h := newHost(t, slot(function{class: display, group: 7, driver: bound}, function{class: audio, group: 7, driver: bound})...)
	expectNodes := func(want ...uint64) {
		t.Helper()
		if nodes, err := h.Nodes(7); err != nil || nodes.Group != 7 || !slices.Equal(nodes.Numbers, want) {
			t.Errorf("got %v and %v, want %v", nodes, err, want)
		}
	}
	h.write(t, "sys/bus/pci/devices/"+first+"/vfio-dev/vfio0/uevent", "")
	expectNodes(unix.Mkdev(240, 7))

	must(t, os.Rename(h.path("sys/class/vfio/7"), h.path("sys/class/vfio/noiommu-7")))
	expectNodes(unix.Mkdev(240, 7))

	h.write(t, "sys/bus/pci/devices/"+first+"/vfio-dev/vfio0/dev", "511:0")
	h.write(t, "sys/bus/pci/devices/"+second+"/vfio-dev/vfio300/dev", "511:300")
	expectNodes(unix.Mkdev(240, 7), unix.Mkdev(511, 0), unix.Mkdev(511, 300))

	must(t, os.RemoveAll(h.path("sys/class/vfio")))
	expectNodes(unix.Mkdev(511, 0), unix.Mkdev(511, 300))
}

func TestWhatCannotBeReadIsNeverSafe(t *testing.T) {
	for _, name := range []string{
		"proc/cmdline", "sys/kernel/iommu_groups/7/name", "sys/module/iommufd/parameters/allow_unsafe_interrupts",
		"sys/bus/pci/devices/" + first + "/reset_method", "sys/bus/pci/devices/" + first + "/class",
	} {
		h := loneGPU(t)
		must(t, os.RemoveAll(h.path(name)))
		must(t, os.MkdirAll(h.path(name), 0o700))
		if judged, err := h.Check([]uint32{7}); err == nil {
			t.Errorf("without %s: %v", name, judged)
		}
	}
}

// Whatever is on a bus, holding more of it never makes a device less safe, and a
// device that is safe without a reset of its own has the whole bus.
func TestHoldingMoreNeverHurts(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 1))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 60 {
		card := make([]function, 1+random.IntN(3))
		for i := range card {
			card[i] = function{class: display, group: 7 + random.IntN(2), driver: pick(bound, bound, bound, "nvidia", ""), reset: pick("", "bus", "flr", "flr bus")}
		}
		h := newHost(t, slot(card...)...)
		for i, f := range card {
			d, err := h.Device(fmt.Sprint("0000:41:00.", i))
			must(t, err)
			alone, err := h.Problems(d, []uint32{d.Group})
			must(t, err)
			withAll, err := h.Problems(d, []uint32{7, 8})
			must(t, err)
			shared := slices.ContainsFunc(card, func(other function) bool { return other.group != f.group || other.driver != bound })
			if len(withAll) > len(alone) || len(alone) == 0 && shared && !strings.Contains(f.reset, "flr") {
				t.Fatalf("function %d of %+v: %q alone, %q with all", i, card, alone, withAll)
			}
		}
	}
}
