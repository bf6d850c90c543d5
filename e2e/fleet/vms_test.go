package fleet

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// idleVM is a QEMU whose guest never runs.
type idleVM struct {
	*box
	*daemon.Process
	monitor string
}

func (w *world) startVM(id, program, args string) idleVM {
	dir, err := os.MkdirTemp("", "qmp-")
	harness.Must(w.t, err)
	w.t.Cleanup(func() { harness.Must(w.t, os.RemoveAll(dir)) })
	vm := idleVM{box: &box{Sandbox: w.NewCgroup(id), world: w}, monitor: filepath.Join(dir, "qmp")}
	args += " -S -nodefaults -machine microvm -display none -L /usr/share/qemu -qmp unix:" + vm.monitor + ",server=on,wait=off"
	cmd := exec.Command(program, strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "QEMU_MODULE_DIR=/usr/lib/x86_64-linux-gnu/qemu") // a copy looks beside itself
	vm.Process = vm.Start(cmd)
	return vm
}

func (vm idleVM) attach() *daemon.Process {
	return vm.world.Palisade("attach", "--id", vm.ID, "--policy", "base", "--pid", strconv.Itoa(vm.PID()))
}

// ask has QEMU carry out a command, as its orchestrator would.
func (vm idleVM) ask(command, arguments string) {
	t := vm.world.t
	t.Helper()
	conn, err := net.Dial("unix", vm.monitor)
	harness.Must(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, `{"execute":"qmp_capabilities"}{"execute":%q,"arguments":%s,"id":"last"}`, command, arguments)
	harness.Must(t, err)
	lines := bufio.NewScanner(conn)
	for lines.Scan() && !strings.Contains(lines.Text(), `"last"`) {
		continue
	}
	if !strings.Contains(lines.Text(), `"return"`) {
		t.Fatalf("%s: %s", command, lines.Text())
	}
}

func TestAVMsCardsComeAndGo(t *testing.T) {
	w := start(t)
	const tap = "-netdev tap,id=a,ifname=pooled,script=no,downscript=no"
	w.Start(exec.Command("sh", "-c", "ip tuntap add pooled mode tap && ip address add 172.16.0.1/30 dev pooled")).Succeeds()
	program := filepath.Join(t.TempDir(), "qemu-system-x86_64")
	w.Start(exec.Command("sh", "-c", "cp $(command -v qemu-system-x86_64) "+program)).Succeeds()
	first := w.startVM("first", program, tap)
	first.attach().Succeeds()

	// An upgrade of the VMM may rename its program.
	w.StopAgent()
	harness.Must(t, os.Rename(program, filepath.Join(filepath.Dir(program), "old")))
	w.StartAgent()

	first.ask("netdev_del", `{"id":"a"}`)
	w.Until("the tap to be given up", func() bool { return len(first.status().GetLinks()) == 0 })
	second := w.startVM("second", "qemu-system-x86_64", tap)
	second.attach().Succeeds()
	if links := second.status().GetLinks(); len(links) != 1 || first.status().GetFrozen() {
		t.Errorf("the second has the links %v, and the first is %v", links, first.status())
	}

	second.ask("netdev_add", `{"id":"b","type":"user","restrict":true}`)
	w.Until("the VM to be frozen", func() bool { return second.status().GetFrozen() })
	w.Until("the finding that says why", func() bool {
		return slices.ContainsFunc(w.stored(&api.EventsRequest{}), func(e *api.Event) bool {
			return e.GetSandbox().GetId() == "second" && strings.Contains(e.GetFinding().GetDetail(), "crosses no tap")
		})
	})
	w.Palisade("isolate", "second").Fails("crosses no tap")
}
