// Package faulty goes wrong in each of the ways that the lab has to notice.
package faulty

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func mustBeInside(t *testing.T) {
	if !lab.Inside() {
		t.Fatal("not in a lab host")
	}
}

func TestFails(t *testing.T) { t.Error("the reason") }

func TestSkips(t *testing.T) {
	t.Run("inner", func(t *testing.T) { t.Skip("the excuse") })
}

func TestLogsKernelBug(t *testing.T) {
	mustBeInside(t)
	if err := os.WriteFile("/dev/kmsg", []byte("<2>BUG: staged\n"), 0); err != nil {
		t.Fatal(err)
	}
}

func TestPowersOff(t *testing.T) {
	mustBeInside(t)
	t.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}
