package doctor

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // A buffer takes everything.
	_ = w.Close()
	return out.String()
}

func examineText(t *testing.T, text string) (Report, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return ExamineKernelConfig(file)
}

// fragment returns a shipped one, as if make had written it.
func fragment(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/guest/" + name + ".config")
	must(t, err)
	return "# Linux/x86_64 6.1.9 Kernel Configuration\n" + string(text)
}

func TestFragmentsAndDebiansKernelsPass(t *testing.T) {
	kernel, err := initramfs.CachedKernel(initramfs.DefaultKernel)
	must(t, err)
	debian, err := os.ReadFile(filepath.Join(filepath.Dir(kernel.Image), "config"))
	must(t, err)
	for _, text := range []string{
		string(debian), fragment(t, "firecracker"), fragment(t, "cloud-hypervisor"),
		gzipped(fragment(t, "firecracker")), strings.ReplaceAll(fragment(t, "firecracker"), "\n", "\r\n"),
	} {
		report, err := examineText(t, text)
		must(t, err)
		if len(report.Checks) != 4 || slices.ContainsFunc(report.Checks, func(c Check) bool { return c.State != OK }) {
			t.Error(report.Text())
		}
	}
}

func TestEachFaultOfAConfigurationIsNamed(t *testing.T) {
	good := fragment(t, "firecracker")
	type fault struct {
		text   string
		state  State
		detail string
	}
	faults := []fault{
		{strings.Replace(good, "6.1.9", "5.10.1", 1), Failed, "5.10.1 is too old"},
		{strings.Replace(good, "# Linux/", "# ", 1), Unknown, "which release"},
		{good + `CONFIG_LSM="yama,bpfilter"`, Failed, "doesn't name bpf"},
		{good + "# CONFIG_LSM is not set", Failed, "doesn't name bpf"},
		{good + "CONFIG_VIRTIO_VSOCKETS=n", Failed, "neither vsock nor"},
		{good + "CONFIG_VSOCKETS=n\nCONFIG_VIRTIO_CONSOLE=m", Warning, "only QEMU"},
		{good + "CONFIG_VIRTIO_MMIO=n", Failed, "no virtio transport"},
	}
	for _, option := range lsmOptions {
		faults = append(faults, fault{good + "# " + option + " is not set\n", Failed, "lacks " + option})
	}
	for _, f := range faults {
		report, err := examineText(t, f.text)
		must(t, err)
		found := slices.DeleteFunc(slices.Clone(report.Checks), func(c Check) bool { return c.State == OK })
		if len(found) != 1 || report.HasFailure() != (f.state == Failed) {
			t.Fatalf("want only %q:\n%s", f.detail, report.Text())
		}
		expect(t, found[0], f.state, f.detail)
	}
}

func TestWhatIsNoConfigurationIsRefused(t *testing.T) {
	packed := gzipped(fragment(t, "firecracker"))
	for text, want := range map[string]string{
		"": "sets no CONFIG_", "\x7fELF\x02\x01": "sets no CONFIG_", packed[:len(packed)/2]: "unexpected EOF", "\x1f\x8bnot gzip at all": "invalid header",
		strings.Repeat(gzipped(strings.Repeat("#", 64<<10)), 129): "larger than 8 MiB",
	} {
		if _, err := examineText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzKernelConfig(f *testing.F) {
	const text = "# Linux/x86 6.1.0 Kernel Configuration\nCONFIG_LSM=\"a,\x1b[2J\"\nCONFIG_BPF_LSM=y\n# CONFIG_BPF_LSM is not set\n"
	f.Add(text)
	f.Add(gzipped(text))
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parseKernelConfig(strings.NewReader(text))
		if err != nil {
			return
		}
		shown := Report{Checks: []Check{config.probeRelease(), config.probeOptions(), config.probeLSMList(), config.probeChannel()}}.Text()
		if strings.ContainsFunc(shown, func(r rune) bool { return r < ' ' && r != '\n' }) {
			t.Errorf("not safe to print: %q", shown)
		}
	})
}
