package nettest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// loaderVariable makes the test binary a loader, and names its state directory.
const loaderVariable = "PALISADE_TEST_LOADER"

// runLoader guards a veth, pinning in the directory that is descriptor 3. It
// prints the descriptor of the sandbox's namespace, and waits to be killed.
func runLoader(dir string) error {
	policy, err := policies.Load(filepath.Join(dir, "test.yaml"))
	if err != nil {
		return err
	}
	compiled, err := policy.Network(policies.Host{})
	if err != nil {
		return err
	}
	e, err := enforcer.New(enforcer.Options{PinDir: "/proc/self/fd/3", RingBytes: 1 << 16})
	if err != nil {
		return err
	}
	s, err := e.NewSandbox()
	if err != nil {
		return err
	}
	link, err := network.NewVeth(dir)
	if err != nil {
		return err
	}
	if err := errors.Join(s.SetTerms([]table.Terms{{Policy: compiled}}), s.GuardLink(link.Identity()), link.Up()); err != nil {
		return err
	}
	fmt.Println(link.Namespace().Fd())
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(errors.New("the loader was not killed"), err, link.Close(), e.Unload())
}

// newBPFFS makes a BPF file system that is mounted nowhere.
func newBPFFS(t *testing.T) *os.File {
	context, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	must(t, err)
	must(t, unix.FsconfigCreate(context))
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	must(t, errors.Join(err, unix.Close(context)))
	root := os.NewFile(uintptr(fd), "bpffs")
	closeLater(t, root)
	return root
}

func TestRulesOutliveTheLoader(t *testing.T) {
	w, dir := newWorld(t), t.TempDir()
	before := w.state(t)
	writePolicy(t, filepath.Join(dir, "test.yaml"), usualPolicy)
	loader := exec.CommandContext(t.Context(), "/proc/self/exe")
	loader.Env, loader.Stderr, loader.ExtraFiles = append(os.Environ(), loaderVariable+"="+dir), os.Stderr, []*os.File{newBPFFS(t)}
	_, err := loader.StdinPipe()
	must(t, err)
	output, err := loader.StdoutPipe()
	must(t, err)
	in(t, w.host, loader.Start)
	var fd int
	_, err = fmt.Fscanln(output, &fd)
	must(t, err)
	inside, err := os.Open(fmt.Sprintf("/proc/%d/fd/%d", loader.Process.Pid, fd))
	must(t, err)
	closeLater(t, inside)
	must(t, loader.Process.Kill())
	if err := loader.Wait(); err == nil {
		t.Fatal("the loader outlived SIGKILL")
	}

	inBothFamilies(t, func(t *testing.T, f addressSet) {
		serveStream(t, w.servers, f.good, 80)
		serveStream(t, w.servers, f.other, 80)
		must(t, echo(connect(t, inside, "tcp", f.good, 80)))
		if _, err := dial(t, inside, "tcp", f.other, 80); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("a denied connection gave %v", err)
		}
	})

	// From outside the host's namespace, and twice.
	must(t, network.Cleanup(dir))
	must(t, network.Cleanup(dir))
	w.expectState(t, before)
}

func TestUnloadTakesTheProgramsOff(t *testing.T) {
	pins := fmt.Sprintf("/proc/self/fd/%d", newBPFFS(t).Fd())
	before, err := os.ReadDir(pins)
	must(t, err)
	e, err := enforcer.New(enforcer.Options{PinDir: pins, RingBytes: 1 << 16})
	must(t, err)
	r := &rig{world: newWorld(t), enforcer: e}
	s, gone := r.start(t, network.NewVeth, usualPolicy), r.start(t, network.NewVeth, usualPolicy)
	must(t, errors.Join(gone.CloseLinks(), gone.Close(), e.Unload()))
	if left, err := os.ReadDir(pins); err != nil || len(left) != len(before) {
		t.Errorf("the pins are %v: %v", left, err)
	}
	serveStream(t, r.servers, v4.other, 80)
	// The kernel lets go of an unpinned link after a grace period.
	eventually(t, "the link is open", func() bool {
		_, err := dial(t, s.Namespace(), "tcp", v4.other, 80)
		return err == nil
	})
}

// addFilter attaches another tool's filter, which ends the chain with an action, to a link's ingress.
func addFilter(t *testing.T, w world, index int, action int32) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, action), asm.Return()},
	})
	must(t, err)
	closeLater(t, program)
	in(t, w.host, func() error {
		qdisc := netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
		must(t, netlink.QdiscReplace(&netlink.Clsact{QdiscAttrs: qdisc}))
		attrs := netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 1, Handle: 1, Protocol: unix.ETH_P_ALL}
		return netlink.FilterReplace(&netlink.BpfFilter{FilterAttrs: attrs, Fd: program.FD(), Name: "other", DirectAction: true})
	})
}

func TestRunsBeforeAnotherFilterAndFeedsIt(t *testing.T) {
	const accept = 0
	r := newRig(t)
	s := r.start(t, network.NewVeth, usualPolicy, func(l *table.Link) { addFilter(t, r.world, l.Index, accept) })
	serveStream(t, r.servers, v4.other, 80)
	s.expectReset(t, v4.other, 80, "NO_RULE")
	server, conn := listenUDP(t, r.servers, v4.good, 7), connect(t, s.Namespace(), "udp", v4.good, 7)
	say(t, conn, "accepted by both")
	expectDatagram(t, server, "accepted by both")

	addFilter(t, r.world, s.Identity().Index, dropped)
	say(t, conn, "dropped by the other")
	say(t, connect(t, r.host, "udp", v4.good, 7), "from the host")
	expectDatagram(t, server, "from the host")
}
