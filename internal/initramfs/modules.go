package initramfs

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// Module is a kernel module, ready for init_module.
type Module struct {
	Name string
	Data []byte
}

// Modules returns the named modules and those that they need, decompressed and
// in the order of loading. Built-in ones are left out.
func (k *Kernel) Modules(names ...string) ([]Module, error) {
	index, err := k.readIndex()
	if err != nil {
		return nil, err
	}
	var modules []Module
	seen := map[string]bool{}
	var visit func(name string) error
	visit = func(name string) error {
		if seen[name] {
			return nil
		}
		seen[name] = true
		files, ok := index[name]
		if !ok {
			return fmt.Errorf("kernel %s has no %s, built in or as a module in %s; pass another with --kernel", k.Release, name, k.ModuleDir)
		}
		if len(files) == 0 {
			return nil
		}
		for _, dependency := range files[1:] {
			if err := visit(moduleName(dependency)); err != nil {
				return err
			}
		}
		data, err := readModule(filepath.Join(k.ModuleDir, files[0]))
		if err != nil {
			return fmt.Errorf("read module %s: %w", name, err)
		}
		modules = append(modules, Module{Name: name, Data: data})
		return nil
	}
	for _, name := range names {
		if err := visit(moduleName(name)); err != nil {
			return nil, err
		}
	}
	return modules, nil
}

// Has reports whether the kernel has a module, built in or as a file.
func (k *Kernel) Has(name string) bool {
	index, err := k.readIndex()
	_, ok := index[moduleName(name)]
	return err == nil && ok
}

// readIndex maps each module to its file followed by those of its
// dependencies, or to nothing if it is built in.
func (k *Kernel) readIndex() (map[string][]string, error) {
	if k.ModuleDir == "" {
		return nil, fmt.Errorf("kernel %s: no modules; put them in lib/modules/%s beside it, or in /lib/modules", k.Image, k.Release)
	}
	index := map[string][]string{}
	dependencies, err := os.ReadFile(filepath.Join(k.ModuleDir, "modules.dep"))
	if err != nil {
		return nil, fmt.Errorf("%w; run depmod for kernel %s", err, k.Release)
	}
	for line := range strings.Lines(string(dependencies)) {
		if file, needs, ok := strings.Cut(line, ":"); ok {
			index[moduleName(file)] = append([]string{file}, strings.Fields(needs)...)
		}
	}
	builtIn, err := os.ReadFile(filepath.Join(k.ModuleDir, "modules.builtin"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for file := range strings.FieldsSeq(string(builtIn)) {
		index[moduleName(file)] = nil
	}
	return index, nil
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(filepath.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func readModule(file string) ([]byte, error) {
	if filepath.Ext(file) == ".ko" {
		return os.ReadFile(file)
	}
	cached, cacheErr := unpackedName(file)
	if cacheErr == nil {
		if data, err := os.ReadFile(cached); err == nil {
			return data, nil
		}
	}
	packed, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	data, err := decompress(packed)
	if err != nil {
		return nil, fmt.Errorf("decompress %s: %w", file, err)
	}
	if cacheErr == nil {
		_ = store(cached, data) // a cache that can't be written only costs time
	}
	return data, nil
}

func decompress(packed []byte) ([]byte, error) {
	var (
		reader io.Reader
		err    error
	)
	switch source := bytes.NewReader(packed); {
	case bytes.HasPrefix(packed, []byte("\xfd7zXZ")):
		reader, err = xz.NewReader(source)
	case bytes.HasPrefix(packed, []byte("\x1f\x8b")):
		reader, err = gzip.NewReader(source)
	case bytes.HasPrefix(packed, []byte("\x28\xb5\x2f\xfd")):
		reader, err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	default:
		err = errors.New("not xz, gzip or zstd")
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
