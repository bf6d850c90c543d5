package siem

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/initramfs"
)

// Unpacked returns the path of a file that scripts/unpack-programs put in the cache.
func Unpacked(t testing.TB, path string) string {
	t.Helper()
	cache, err := initramfs.CacheDir()
	must(t, err)
	path = filepath.Join(cache, "programs", path)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run make setup", err)
	}
	return path
}

// Shipped returns the path of a file in deploy/siem.
func Shipped(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "../../../deploy/siem", name)
}

// Promtool runs that program on some input, and fails the test if it objects.
func Promtool(t testing.TB, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(Unpacked(t, "usr/bin/promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, output)
	}
}
