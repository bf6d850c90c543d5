package bench

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const mebibyte = 1 << 20

// instructionsOf returns all that a process has run, in the kernel too.
func instructionsOf(t testing.TB, pid int) float64 {
	t.Helper()
	const exactClock = 2
	var now unix.Timespec
	must(t, unix.ClockGettime(int32(^pid<<3|exactClock), &now))
	return float64(now.Nano())
}

// kernelShare returns how much of that was in the kernel, by the ticks of the clock.
func kernelShare(t testing.TB, pid int) float64 {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must(t, err)
	fields := strings.Fields(string(stat))
	user, kernel := number(t, fields[13]), number(t, fields[14])
	return kernel / (user + kernel)
}

// field returns the number that follows a key in a file of the kernel's.
func field(t testing.TB, file, key string) float64 {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	_, rest, _ := strings.Cut(string(text), key)
	return number(t, rest)
}

// memoryOf returns one of the sizes in a process's status, in MiB.
func memoryOf(t testing.TB, pid int, key string) float64 {
	t.Helper()
	return field(t, fmt.Sprintf("/proc/%d/status", pid), key+":") / 1024
}

// mapMemory returns the MiB in all of this kernel's maps.
func mapMemory(t testing.TB) (total float64) {
	t.Helper()
	for id := ebpf.MapID(0); ; {
		var err error
		if id, err = ebpf.MapGetNextID(id); errors.Is(err, os.ErrNotExist) {
			return total / mebibyte
		}
		must(t, err)
		m, err := ebpf.NewMapFromID(id)
		must(t, err)
		info, err := m.Info()
		must(t, errors.Join(err, m.Close()))
		size, _ := info.Memlock()
		total += float64(size)
	}
}
