package doctor

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

// maxConfigBytes is some twenty times a distribution's configuration.
const maxConfigBytes = 8 << 20

// lsmOptions are what a kernel must be built with for the sensor's programs.
var lsmOptions = []string{
	"CONFIG_BPF_SYSCALL", "CONFIG_BPF_JIT", "CONFIG_BPF_EVENTS", "CONFIG_BPF_LSM", "CONFIG_DEBUG_INFO_BTF",
	"CONFIG_SECURITY", "CONFIG_SECURITY_PATH", "CONFIG_SECURITY_NETWORK",
	"CONFIG_FUNCTION_TRACER", "CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS", "CONFIG_CGROUPS", "CONFIG_CGROUP_BPF",
}

// kernelConfig is a kernel's .config.
type kernelConfig struct {
	// release is empty if the file's header doesn't give it.
	release string
	// options holds those that are set, by their whole names.
	options map[string]string
}

var (
	configHeader = regexp.MustCompile(`^# Linux/\S+ (\d+\.\d+\S*) Kernel Configuration$`)
	configLine   = regexp.MustCompile(`^(?:(CONFIG_\w+)=(.*)|# (CONFIG_\w+) is not set)$`)
)

func readKernelConfig(path string) (kernelConfig, error) {
	file, err := os.Open(path)
	if err != nil {
		return kernelConfig{}, err
	}
	defer func() { _ = file.Close() }()
	config, err := parseKernelConfig(file)
	if err != nil {
		return kernelConfig{}, fmt.Errorf("%s: %w; give a kernel's .config, or its /proc/config.gz", path, err)
	}
	return config, nil
}

// parseKernelConfig takes plain text or gzip. Of two lines for one option the later wins, as it does for make.
func parseKernelConfig(r io.Reader) (kernelConfig, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(buffered)
		if err != nil {
			return kernelConfig{}, err
		}
		r = unpacked
	}
	text, err := io.ReadAll(io.LimitReader(r, maxConfigBytes+1))
	if err != nil {
		return kernelConfig{}, err
	} else if len(text) > maxConfigBytes {
		return kernelConfig{}, fmt.Errorf("it is larger than %d MiB", maxConfigBytes>>20)
	}
	config := kernelConfig{options: map[string]string{}}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimRight(line, " \t\r\n")
		switch m := configLine.FindStringSubmatch(line); {
		case m == nil:
			if header := configHeader.FindStringSubmatch(line); header != nil && config.release == "" {
				config.release = header[1]
			}
		case m[3] != "" || m[2] == "n":
			delete(config.options, m[1]+m[3])
		default:
			config.options[m[1]] = strings.Trim(m[2], `"`)
		}
	}
	if len(config.options) == 0 {
		return kernelConfig{}, errors.New("it sets no CONFIG_ option")
	}
	return config, nil
}

// lacks returns those of the options that aren't built in.
func (c kernelConfig) lacks(options ...string) []string {
	return slices.DeleteFunc(slices.Clone(options), func(option string) bool { return c.options[option] == "y" })
}

// has reports whether an option is built in, or a module.
func (c kernelConfig) has(option string) bool {
	return c.options[option] == "y" || c.options[option] == "m"
}

// ExamineKernelConfig says whether a guest with the kernel configuration in
// file, plain or gzip, could run palisade-guest. It tries nothing on this host.
func ExamineKernelConfig(file string) (Report, error) {
	config, err := readKernelConfig(file)
	if err != nil {
		return Report{}, err
	}
	var report Report
	add := func(name string, check Check) {
		check.Name = name
		report.Checks = append(report.Checks, check)
	}
	add(checkGuestKernel, config.probeRelease())
	add(checkGuestLSM, config.probeOptions())
	add(checkGuestLSMList, config.probeLSMList())
	add(checkGuestChannel, config.probeChannel())
	return report, nil
}

const fragmentRemedy = "merge a fragment from deploy/guest into the configuration, with pahole installed"

func (c kernelConfig) probeRelease() Check {
	const remedy = "use Linux 6.1 or later"
	switch {
	case c.release == "":
		return Check{State: Unknown, Detail: "the file doesn't say which release it is for", Remedy: remedy}
	case !supported(c.release):
		return failed(fmt.Errorf("release %s is too old", c.release), remedy)
	}
	return passed("Linux " + c.release)
}

func (c kernelConfig) probeOptions() Check {
	if missing := c.lacks(lsmOptions...); len(missing) > 0 {
		return failed(fmt.Errorf("it lacks %s", strings.Join(missing, ", ")), fragmentRemedy)
	}
	return passed("configured with BTF and BPF LSM")
}

// probeLSMList finds a BPF LSM that is built but never started. Its programs would load, and never be called.
func (c kernelConfig) probeLSMList() Check {
	list := c.options["CONFIG_LSM"]
	if !slices.Contains(strings.Split(list, ","), "bpf") {
		return failed(errors.New("CONFIG_LSM doesn't name bpf"), "add it there, or boot with lsm="+strings.TrimPrefix(list+",bpf", ","))
	}
	return passed("CONFIG_LSM names bpf")
}

func (c kernelConfig) probeChannel() Check {
	const remedy = "set CONFIG_VSOCKETS=y and CONFIG_VIRTIO_VSOCKETS=y"
	vsock := c.has("CONFIG_VSOCKETS") && c.has("CONFIG_VIRTIO_VSOCKETS")
	switch {
	case !c.has("CONFIG_VIRTIO_MMIO") && !c.has("CONFIG_VIRTIO_PCI"):
		return failed(errors.New("it has no virtio transport"), "set CONFIG_VIRTIO_MMIO=y for Firecracker, or CONFIG_VIRTIO_PCI=y for Cloud Hypervisor")
	case vsock && len(c.lacks("CONFIG_VIRTIO_VSOCKETS")) == 0:
		return passed("vsock is built in")
	case vsock:
		return passed("vsock is a module, vmw_vsock_virtio_transport, which the image must have")
	case c.has("CONFIG_VIRTIO_CONSOLE"):
		return Check{State: Warning, Detail: "it has virtio-serial but no vsock, so only QEMU can reach its sensor", Remedy: remedy}
	}
	return failed(errors.New("it has neither vsock nor virtio-serial, so nothing can reach its sensor"), remedy)
}
