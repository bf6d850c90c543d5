package vfio

import (
	"fmt"
	"slices"
	"strings"
)

// Settings are what bears on all of a host's devices.
type Settings struct {
	// IOMMU is set if the kernel uses one.
	IOMMU bool
	// NoIOMMUMode is set if VFIO takes devices that no IOMMU serves. It does the others no harm.
	NoIOMMUMode bool
	// Problems make every device unsafe. Each reads "cause; remedy".
	Problems []string
}

// Settings reads them afresh, as root can change a module's parameters at any time.
func (h Host) Settings() (s Settings, err error) {
	units, err := list(h.path("sys/class/iommu"))
	if err != nil {
		return Settings{}, err
	}
	s.IOMMU = len(units) > 0
	if s.NoIOMMUMode, err = h.parameter("vfio", "enable_unsafe_noiommu_mode"); err != nil {
		return Settings{}, err
	}
	for _, module := range []string{"vfio_iommu_type1", "iommufd"} {
		if on, err := h.parameter(module, "allow_unsafe_interrupts"); err != nil {
			return Settings{}, err
		} else if on {
			s.Problems = append(s.Problems, fmt.Sprintf(
				"%s.allow_unsafe_interrupts is on, so a device may be able to forge the host's interrupts; turn it off, and interrupt remapping on", module))
		}
	}
	commandLine, err := read(h.path("proc/cmdline"))
	if err != nil {
		return Settings{}, err
	}
	if overridesACS(commandLine) {
		s.Problems = append(s.Problems,
			"pcie_acs_override is set, so devices in different IOMMU groups may reach one another; take it off the kernel's command line and reboot")
	}
	return s, nil
}

// parameter reads a module's flag, which is off if the module isn't loaded.
func (h Host) parameter(module, name string) (bool, error) {
	value, err := read(h.path("sys/module", module, "parameters", name))
	if gone(err) {
		return false, nil
	}
	return value != "N" && value != "0", err
}

// overridesACS errs towards true: it doesn't ask whether the word is quoted, or meant for init.
func overridesACS(commandLine string) bool {
	return slices.ContainsFunc(strings.Fields(commandLine), func(word string) bool {
		// To the kernel, a dash in a parameter's name is an underscore.
		return strings.HasPrefix(strings.ReplaceAll(strings.TrimPrefix(word, `"`), "-", "_"), "pcie_acs_override=")
	})
}
