package lab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

var supportedKernels = []string{"6.1", "6.12"}

// A kernel is one that scripts/fetch-kernel has unpacked.
type kernel struct {
	*initramfs.Kernel
	series string
}

func (c *config) findKernels() ([]kernel, error) {
	wanted := c.kernels
	if list := os.Getenv(kernelsVariable); list != "" {
		wanted = strings.Split(list, ",")
	}
	var kernels []kernel
	for _, series := range wanted {
		if !slices.Contains(supportedKernels, series) {
			return nil, fmt.Errorf("no lab kernel is called %q: choose from %s", series, strings.Join(supportedKernels, ", "))
		}
		cached, err := initramfs.CachedKernel("host-" + series)
		if err != nil {
			return nil, needsSetup(err)
		}
		kernels = append(kernels, kernel{Kernel: cached, series: series})
	}
	return kernels, nil
}

func (k kernel) uncompressed() string { return filepath.Join(filepath.Dir(k.Image), "vmlinux") }

// writeInitramfs packs init, its plan, and the modules that reach the real root.
func (k kernel) writeInitramfs(path, init string, plan boot.Plan) error {
	program, err := os.ReadFile(init)
	if err != nil {
		return err
	}
	modules, err := k.Modules("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := initramfs.NewWriter(&archive)
	w.File("init", 0o755, program)
	for _, m := range modules {
		name := "modules/" + m.Name + ".ko"
		w.File(name, 0o644, m.Data)
		plan.EarlyModules = append(plan.EarlyModules, name)
	}
	encoded, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	w.File(boot.PlanFile, 0o600, encoded)
	if err := w.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, archive.Bytes(), 0o600)
}
