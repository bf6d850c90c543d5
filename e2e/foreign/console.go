package foreign

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// openTerminal returns both ends of a raw terminal. Cloud Hypervisor reads its standard input only if that is one.
func openTerminal(t *testing.T) (outer, inner *os.File) {
	t.Helper()
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	fd := int(outer.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	harness.Must(t, errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)))
	inner, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, errors.Join(outer.Close(), inner.Close())) })
	raw := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.B38400}
	raw.Cc[unix.VMIN] = 1
	harness.Must(t, unix.IoctlSetTermios(fd, unix.TCSETS, &raw))
	return outer, inner
}

// awaitGuest returns once the guest's shell answers on the serial port.
func (vm *VM) awaitGuest(t *testing.T) {
	t.Helper()
	relay := exec.Command("sh", "-c", "cat <&3 & exec cat >&3")
	relay.ExtraFiles = []*os.File{vm.console}
	vm.Shell = vm.rig.Shell(func(cmd *exec.Cmd) *daemon.Process {
		p := vm.rig.Start(cmd)
		t.Cleanup(func() {
			if t.Failed() && vm.Shell == nil {
				t.Logf("the console of %s:\n%s", vm.name, p.Stdout())
			}
			_ = unix.Kill(-p.PID(), unix.SIGKILL) // it may have ended
		})
		// A guest that is still booting discards its input.
		vm.rig.Until("the guest to boot", func() bool { return vm.original != nil || strings.Contains(p.Stdout(), guestBanner) || vm.gone() })
		if vm.gone() {
			t.Fatal("the VMM has ended")
		}
		go vm.nudge(p)
		return p
	}, relay)
}

// nudge sends the shell empty lines for as long as the relay runs. Under nested
// emulation a guest can miss its serial port's interrupt, and then waits for the next.
func (vm *VM) nudge(relay *daemon.Process) {
	for ; !relay.Exited(); time.Sleep(time.Second) {
		_, _ = vm.console.WriteString("\n") // the test may have closed it
	}
}

// confined returns a command line that runs a program in the guest's confined cgroup.
func confined(command string) string { return "palisade-guest exec --cgroup /workload -- " + command }

// fetch returns a command line that asks a web server for its page.
func fetch(address string) string { return "wget -q -O - http://" + address + "/" }
