package cgroup

import (
	"bytes"
	"os"
	"path/filepath"
)

// HasRun reports whether any process has ever used a processor in or under the group.
func (g Group) HasRun() (bool, error) {
	usage, err := os.ReadFile(filepath.Join(string(g), "cpu.stat"))
	return err == nil && bytes.HasPrefix(usage, []byte("usage_usec ")) && !bytes.HasPrefix(usage, []byte("usage_usec 0\n")), err
}

// Thawed reports whether the group exists, and is not set to freeze.
func (g Group) Thawed() bool {
	setting, _ := os.ReadFile(filepath.Join(string(g), "cgroup.freeze"))
	return string(setting) == "0\n"
}
