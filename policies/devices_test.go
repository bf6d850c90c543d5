package policies

import "testing"

func TestDeviceGrants(t *testing.T) {
	inTree(t, map[string]string{
		"p.yaml":    "extends: [base]\nmode: audit\n" + `devices: {vfio: ["0000:4A:00.0", "1002:74a1"], max: 4}`,
		"base.yaml": `devices: {vfio: ["10de:*", "0001:*"], max: 2}`,
	})
	p := loadValid(t, "p.yaml")
	if !p.WantsDevices() || p.MaxDevices() != 2 {
		t.Errorf("wants devices: %t, at most %d", p.WantsDevices(), p.MaxDevices())
	}
	for device, want := range map[[2]string]bool{
		{"0000:4a:00.0", "8086:0001"}: true, {"0000:4A:00.0", ""}: true, {"0000:4a:00.1", "8086:0001"}: false,
		{"0000:01:00.0", "10DE:2330"}: true, {"0000:01:00.0", "1002:74a1"}: true, {"0000:01:00.0", "1002:74a2"}: false,
		{"0001:01:00.0", "8086:10de"}: false, {"", ""}: false,
	} {
		if got := p.GrantsDevice(device[0], device[1]); got != want {
			t.Errorf("%v is granted: %t", device, got)
		}
	}
	for text, most := range map[string]int{"": 0, "devices: {vfio: []}": 0, "devices: {max: 1}": 1} {
		if p := fromText(t, text); p.WantsDevices() || p.GrantsDevice("0000:4a:00.0", "10de:2330") || p.MaxDevices() != most {
			t.Errorf("%q grants a device, or has a cap of %d", text, p.MaxDevices())
		}
	}
}

func TestOnSilenceAndItsMode(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "isolate",
		"extends: [strict]":                    "stop",
		"extends: [strict]\nonSilence: freeze": "freeze",
		"extends: [strict]\nmode: audit":       "alert",
		"extends: [strict, auditing]":          "stop",
		"extends: [auditing]":                  "alert",
		"extends: [auditing]\nonSilence: stop": "stop",
		"egress: {mode: audit}":                "isolate",
	} {
		inTree(t, map[string]string{"p.yaml": text, "auditing.yaml": "mode: audit", "strict.yaml": "onSilence: stop"})
		if got := loadValid(t, "p.yaml").OnSilence(); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	inTree(t, map[string]string{"a.yaml": "extends: [auditing]", "b.yaml": "extends: [auditing]\nonSilence: isolate", "auditing.yaml": "mode: audit"})
	if loadValid(t, "a.yaml").Version() == loadValid(t, "b.yaml").Version() {
		t.Error("a policy that acts on silence has the version of one that alerts")
	}
}
