package qemu

const (
	program           = "qemu-system-aarch64"
	debianPackage     = "qemu-system-arm"
	machine           = "virt,gic-version=max"
	machineWithPCIe   = "highmem=on"
	emulatedCPU       = "max,pauth-impdef=on"
	platformArguments = "console=ttyAMA0"
)

// emulationArguments is empty, as the architected timer states its own rate.
func emulationArguments() []string { return nil }
