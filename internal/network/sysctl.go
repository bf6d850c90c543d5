package network

import (
	"fmt"
	"os"
	"strings"
)

// sysctlRoot shows the settings of the namespace that the calling thread is in.
const sysctlRoot = "/proc/sys/net/"

type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

// setting is a path below sysctlRoot, and its value.
type setting struct{ path, value string }

func conf(f family, device, name string) string { return string(f) + "/conf/" + device + "/" + name }

func readSetting(path string) (string, error) {
	value, err := os.ReadFile(sysctlRoot + path)
	return strings.TrimSpace(string(value)), err
}

// apply writes only values that differ, as some writes have effects of their own.
func apply(settings ...setting) error {
	for _, s := range settings {
		old, err := readSetting(s.path)
		if err == nil && old != s.value {
			err = os.WriteFile(sysctlRoot+s.path, []byte(s.value), 0)
		}
		if err != nil {
			return fmt.Errorf("change a network setting: %w", err)
		}
	}
	return nil
}

func isOn(path string) bool {
	value, err := readSetting(path)
	return err == nil && value != "0"
}

func isOff(path string) bool {
	value, err := readSetting(path)
	return err == nil && value == "0"
}

func hasIPv6() bool { return isOff(conf(ipv6, "default", "disable_ipv6")) }

// forwardsIPv6PerLink reports whether the kernel (6.17 and later) can forward
// IPv6 from some links and not from others.
func forwardsIPv6PerLink() bool {
	_, err := readSetting(conf(ipv6, "all", "force_forwarding"))
	return err == nil
}
