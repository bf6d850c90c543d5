package doctor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
)

const kernelRemedy = "run scripts/fetch-kernel " + initramfs.DefaultKernel + ", or pass --kernel another"

func probeGuestKernel(file string) Check {
	kernel, err := initramfs.FindKernel(file)
	if err != nil {
		return explained(Failed, err, kernelRemedy)
	}
	// A kernel with no directory of modules may have everything built in.
	if missing := slices.DeleteFunc([]string{"virtio_mmio", "virtio_console", "virtio_net"}, kernel.Has); kernel.ModuleDir != "" && len(missing) > 0 {
		return failed(fmt.Errorf("%s lacks %s", kernel.Image, strings.Join(missing, ", ")), kernelRemedy)
	}
	if kernel.Release == "" {
		return passed(kernel.Image)
	}
	return passed("Linux " + kernel.Release + ", " + kernel.Image)
}

// probeGuestLSM reads the guest kernel's configuration. The last word is the
// guest's, which tries a real denial each time that it boots.
func probeGuestLSM(file string) Check {
	kernel, err := initramfs.FindKernel(file)
	if err != nil {
		return Check{State: Unknown, Detail: "there is no guest kernel"}
	}
	if kernel.Release != "" && !supported(kernel.Release) {
		return Check{State: Warning, Detail: "Linux " + kernel.Release + " is older than 6.1", Remedy: kernelRemedy}
	}
	dir := filepath.Dir(kernel.Image)
	for _, name := range []string{"config-" + kernel.Release, "config"} {
		path := filepath.Join(dir, name)
		config, err := readKernelConfig(path)
		if err != nil {
			continue
		}
		// CONFIG_LSM doesn't matter here, as run gives the kernel a list of its own.
		if missing := config.lacks(lsmOptions...); len(missing) > 0 {
			return Check{State: Warning, Detail: path + " lacks " + strings.Join(missing, ", "), Remedy: kernelRemedy}
		}
		return passed("configured with BTF and BPF LSM")
	}
	return Check{
		State: Unknown, Detail: "the guest kernel's configuration was not found",
		Remedy: "put it at " + filepath.Join(dir, "config"),
	}
}
