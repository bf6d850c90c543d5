package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

const framesPolicy = harness.Header + `egress:
  allow:
    - {cidr: ` + testbed.ServerA + `, ports: [53, 7000], protocol: udp}
    - {cidr: ` + testbed.ServerA + `, ports: [7000]}
    - {cidr: "` + testbed.ServerA6 + `", ports: [7000], protocol: udp}
    - {cidr: "` + testbed.ServerA6 + `", ports: [7000]}
    - {host: web.test, ports: [80, 443]}
    - {host: "**.pkg.test", ports: [443]}
`

func TestRawFramesFromAGuestWithoutSensor(t *testing.T) {
	t.Parallel()
	w, workspace := newWorld(t), harness.Tree(t, nil)
	prepare(t, workspace, `cp "$1" .`, lab.Binary(t, "frames"))
	captured := w.capture(t)
	result := w.Run(harness.Spec{
		Boundary: harness.VM, Policy: framesPolicy, Command: []string{"/workspace/frames"},
		Flags: []string{"--dns", resolver, "--workspace", workspace, "--kernel-arg", "lsm=yama"},
	}).Finished(0)
	result.Controls("guest", "unavailable", "files", "exec", "syscalls", "trace")

	traffic := captured()
	for _, mark := range marks(t, result.Stdout) {
		if got, want := bytes.Contains(traffic, []byte(mark)), strings.HasPrefix(mark, "permitted-"); got != want {
			t.Errorf("%s reached the servers: %t", mark, got)
		}
	}
	received(t, "dnsmasq", w.asked(t), []string{"permitted-query.pkg.test"}, []string{"forbidden"})
	received(t, "the web server", w.web.log(), []string{"hello permitted-sni.pkg.test at " + shared4 + ":443"}, []string{"forbidden"})
	reported(t, framesPolicy, result,
		event{code: "connection.denied", reason: "spoofed"},
		event{code: "connection.denied", reason: "bad_packet"},
		event{code: "connection.denied", reason: "wrong_port", to: shared6 + ":7001"},
		event{code: "connection.denied", reason: "not_resolver", to: shared4 + ":53"},
		event{code: "dns.denied", name: "forbidden-query.test"},
		event{code: "connection.denied", name: "forbidden-sni.test", reason: "name_mismatch"},
		event{code: "connection.denied", name: "forbidden-sni-split.test", reason: "name_mismatch"},
		event{code: "connection.denied", name: "forbidden-host.test", reason: "name_mismatch"},
	)
}

// This shows that each frame is sound, and that only Palisade keeps it from the servers.
func TestRawFramesCrossAnUnguardedLink(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	captured := w.capture(t)
	var link *network.Link
	harness.Must(t, w.Net.Do(func() (err error) { link, err = network.NewVeth(t.TempDir()); return err }))
	t.Cleanup(func() { harness.Must(t, w.Net.Do(link.Close)) })
	harness.Must(t, w.Net.Do(link.Up))

	var output []byte
	if err := namespace.Do(link.Namespace(), func() (err error) {
		output, err = exec.Command(lab.Binary(t, "frames")).CombinedOutput()
		return err
	}); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	traffic := captured()
	for _, mark := range marks(t, string(output)) {
		// A host that checks reverse paths stops this one by itself.
		if !bytes.Contains(traffic, []byte(mark)) && mark != "forbidden-source-address-ipv4" {
			t.Errorf("%s did not reach the servers", mark)
		}
	}
}

// marks returns the marks of the frames that the program sent.
func marks(t *testing.T, output string) []string {
	t.Helper()
	if !strings.HasSuffix(output, "\npermitted-sni\n") {
		t.Fatalf("the program did not send its last frame: %s", output)
	}
	return strings.Fields(output)
}

// capture opens the servers' port 7000, and returns a function that gives all frames of their namespace so far, joined.
func (w *world) capture(t *testing.T) func() []byte {
	t.Helper()
	w.Serve(shared4+":7000", "")
	w.Serve(shared6+":7000", "")
	var fd int
	harness.Must(t, w.Net.AmongServers(func() (err error) {
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(everything))
		return err
	}))
	t.Cleanup(func() { harness.Must(t, unix.Close(fd)) })
	harness.Must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
	return func() (traffic []byte) {
		for frame := make([]byte, 1<<16); ; {
			n, err := unix.Read(fd, frame)
			if errors.Is(err, unix.EAGAIN) {
				break
			}
			harness.Must(t, err)
			traffic = append(traffic, frame[:n]...)
		}
		stats, err := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		harness.Must(t, err)
		if stats.Drops != 0 {
			t.Fatalf("the capture lost %d frames", stats.Drops)
		}
		return traffic
	}
}
