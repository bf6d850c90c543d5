package tasktest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// No guest is needed for QEMU to do all that it does on the host.
func TestRealVMMCausesNoDenial(t *testing.T) {
	dir, secret := t.TempDir(), newFile(t)
	must(t, errors.Join(os.WriteFile(dir+"/disk", make([]byte, 1<<20), 0o644), exec.Command("/sbin/modprobe", "tun").Run()))
	cmd := exec.Command("/usr/bin/qemu-system-x86_64", "-S", "-M", "pc", "-accel", "tcg", "-m", "16", "-nodefaults", "-display", "none", "-qmp", "stdio")
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() }) // if the test has failed
	replies := json.NewDecoder(output)
	execute := func(command, arguments string) error {
		_, err := fmt.Fprintf(input, `{"execute": %q, "arguments": {%s}}`+"\n", command, arguments)
		for err == nil {
			var reply struct{ Return, Error json.RawMessage }
			if err = replies.Decode(&reply); reply.Error != nil {
				err = fmt.Errorf("%s: %s", command, reply.Error)
			} else if reply.Return != nil {
				break
			}
		}
		return err
	}
	must(t, execute("qmp_capabilities", ""))
	v := confineRunning(t, cmd, table.VMMFiles{Write: []string{dir}})

	for _, step := range [][2]string{
		{"netdev_add", `"type": "tap", "id": "net", "script": "no", "downscript": "no"`},
		{"device_add", `"driver": "virtio-net-pci", "netdev": "net"`},
		{"blockdev-add", `"driver": "file", "node-name": "disk", "aio": "io_uring", "filename": "` + dir + `/disk"`},
		{"device_add", `"driver": "virtio-blk-pci", "drive": "disk"`},
		{"chardev-add", `"id": "port", "backend": {"type": "socket", "data": {"server": true, "wait": false,
			"addr": {"type": "unix", "data": {"path": "` + dir + `/port"}}}}`},
		{"object-add", `"qom-type": "memory-backend-memfd", "id": "more", "size": 1048576`},
		{"cont"}, {"stop"}, {"pmemsave", `"val": 0, "size": 4096, "filename": "` + dir + `/memory"`}, {"system_reset"},
	} {
		must(t, execute(step[0], step[1]))
	}
	expectError(t, execute("blockdev-add", `"driver": "file", "node-name": "secret", "filename": "`+secret+`"`), "Permission denied")
	must(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()))
	events := v.events()
	onSecret := func(event *api.Event) bool { return isDenial(event) && string(event.GetFile().GetPath()) == secret }
	if n := count(events, onSecret); n == 0 || n != len(events) {
		t.Errorf("want only denials of %s: %v", secret, events)
	}
}
