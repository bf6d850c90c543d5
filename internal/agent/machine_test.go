package agent

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

var (
	safeGPU   = &api.PciDevice{Address: "0000:41:00.0", Id: "10de:2330", Group: 7}
	itsAudio  = &api.PciDevice{Address: "0000:41:00.1", Id: "10de:22ba", Group: 7}
	unsafeGPU = &api.PciDevice{Address: "0000:42:00.0", Id: "10de:2330", Group: 8, Problems: []string{"it has no reset"}}
)

func vmRecord(vm machine, devices ...*api.PciDevice) *record {
	r := &record{VM: &vm, Devices: devices, Guest: table.GuestChannel{Kind: table.Vsock, CID: 3}}
	r.Boundary = r.vmClass()
	return r
}

func TestClassesAndTheRiskThatTheyServe(t *testing.T) {
	kvm := machine{KVM: true}
	for _, test := range []struct {
		*record
		class, served string
	}{
		{&record{Boundary: "process"}, "process", "low"},
		{&record{Boundary: "container"}, "container", "low medium"},
		{vmRecord(machine{}), "emulated-vm", "low medium"},
		{vmRecord(machine{}, unsafeGPU), "microvm-unsafe-dma", "low"},
		{vmRecord(kvm), "microvm", "low medium high"},
		{vmRecord(machine{KVM: true, Unconfined: "no BPF LSM"}), "microvm", "low medium"},
		{vmRecord(kvm, safeGPU), "microvm-iommu", "low medium high"},
		{vmRecord(kvm, safeGPU, unsafeGPU), "microvm-unsafe-dma", "low"},
	} {
		for _, risk := range []string{"low", "medium", "high"} {
			shortfall, _ := test.riskShortfall(load(t, "risk: "+risk+"\n"))
			if test.Boundary != test.class || (shortfall == "") != strings.Contains(test.served, risk) {
				t.Errorf("%s in %s, which should be %s: %q", risk, test.Boundary, test.class, shortfall)
			}
		}
	}
}

func TestWhatAVMIsRefusedFor(t *testing.T) {
	const nvidia = "devices: {vfio: ['10de:*'], max: 1}\n"
	kvm, slirp := machine{KVM: true}, machine{Bypasses: []string{"user-mode networking"}}
	for _, test := range []struct {
		*record
		policy, refusal string
	}{
		{vmRecord(kvm, safeGPU, itsAudio), nvidia, ""},
		{vmRecord(kvm, safeGPU), "", "doesn't grant"},
		{vmRecord(kvm, safeGPU, itsAudio), "devices: {vfio: ['0000:41:00.0']}", "0000:41:00.1"},
		{vmRecord(kvm, safeGPU, unsafeGPU), nvidia, "holds 2 devices"},
		{vmRecord(kvm, unsafeGPU), nvidia + "risk: high", "it has no reset"},
		{vmRecord(machine{Unconfined: "no BPF LSM"}), nvidia, "can't enforce devices"},
		{vmRecord(slirp), "", ""},
		{vmRecord(slirp), "egress: {allow: [{cidr: 192.0.2.0/24, ports: [1]}]}", "crosses no tap"},
		{&record{VM: &kvm, NoLSM: "no channel"}, "files: {deny: [/a]}", "no channel"},
	} {
		err := test.hostSupports(load(t, test.policy))
		if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%q gives %v, want %q", test.policy, err, test.refusal)
		}
	}
}

func TestOneFaultHidesNoOther(t *testing.T) {
	r := vmRecord(machine{KVM: true, Bypasses: []string{"vhost-user"}}, unsafeGPU)
	faults := r.hostFaults(load(t, "risk: high\negress: {allow: []}\n"))
	if len(faults) != 3 || r.beyondIsolation() == "" {
		t.Errorf("got %q, and for isolation %q", faults, r.beyondIsolation())
	}
}

func TestAGroupIsGrantedOnlyWhole(t *testing.T) {
	devices := []vmm.Device{{Address: "0000:41:00.0", ID: "10de:2330", Group: 7}, {Address: "0000:41:00.1", ID: "10de:22ba", Group: 7}, {ID: "10de:2330", Group: 8}}
	if got := grantedGroups(load(t, "devices: {vfio: ['10de:2330']}"), devices); len(got) != 1 || got[0] != 8 {
		t.Errorf("got the groups %v, want only 8", got)
	}
}

func TestCarriedBytesNeverLiftTheLimit(t *testing.T) {
	for used, left := range map[uint64]uint64{0: 1024, 1000: 24, 1024: 1, 1<<64 - 1: 1} {
		r := &record{policy: &bundle{Policy: load(t, "limits: {egressBytes: 1KiB}")}}
		if r.carry([]*api.Budget{{Name: egressBytes, Used: used}}); r.bytesLeft(nil) != left {
			t.Errorf("after %d bytes, %d are left, want %d", used, r.bytesLeft(nil), left)
		}
	}
}

func TestEscapesAreBoundedAndLeaveOutPackets(t *testing.T) {
	var e escapes
	denied := &api.Verdict{Action: api.Action_ACTION_DENY}
	if f := e.finding(&api.Event{Verdict: denied, Body: &api.Event_Connection{}}); f != nil {
		t.Errorf("a refused packet gives %v", f)
	}
	found := 0
	for range 3 * escapesPerMinute {
		if f := e.finding(&api.Event{Verdict: denied, Body: &api.Event_Exec{Exec: &api.Exec{Path: []byte("/bin/\x1bsh")}}}); f != nil {
			if found++; !strings.Contains(f.GetFinding().GetDetail(), `run "/bin/\x1bsh"`) {
				t.Fatal(f)
			}
		}
	}
	if found != escapesPerMinute {
		t.Errorf("%d findings, want %d", found, escapesPerMinute)
	}
}

func FuzzChannel(f *testing.F) {
	for _, seed := range []string{"", "/a", "a", "vsock:3", "vsock:2", "vsock:", "7", "vsock:4294967296"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		channel, err := parseChannel(text)
		if again, _ := parseChannel(describeChannel(channel)); err == nil && (again != channel || channel.Kind == table.Vsock && channel.CID < 3) {
			t.Errorf("%q gives %+v, and then %+v", text, channel, again)
		}
	})
}
