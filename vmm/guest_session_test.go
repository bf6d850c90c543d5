package vmm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/guest/monitor"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// hybridVM is a VM behind a hybrid vsock. Its sensor is a service, which may be missing or be replaced.
type hybridVM struct {
	socket string
	sensor atomic.Pointer[monitor.Monitor]
	peer   atomic.Pointer[net.Conn]
	// refused counts the connections that found no sensor.
	refused atomic.Int32
}

func newHybridVM(t *testing.T) *hybridVM {
	vm := &hybridVM{socket: socketPath(t)}
	listener := listenAt(t, vm.socket)
	go func() {
		for peer, err := listener.Accept(); err == nil; peer, err = listener.Accept() {
			vm.peer.Store(&peer)
			go vm.serve(peer)
		}
	}()
	return vm
}

func (vm *hybridVM) serve(peer net.Conn) {
	defer peer.Close()
	request, _ := bufio.NewReader(peer).ReadString('\n')
	sensor := vm.sensor.Load()
	if sensor == nil || request != fmt.Sprintf("CONNECT %d\n", wire.SensorVsockPort) {
		vm.refused.Add(1)
		return
	}
	if _, err := io.WriteString(peer, "OK 1073741824\n"); err == nil {
		_ = sensor.Serve(peer)
	}
}

// boot gives the VM a new kernel and sensor.
func (vm *hybridVM) boot(t *testing.T, options monitor.Options) *fakeKernel {
	kernel := &fakeKernel{batches: make(chan int, 10)}
	options.Root, options.Kernel, options.Service = t.TempDir(), kernel, true
	if vm.sensor.Swap(monitor.New(options)) != nil {
		check(t, (*vm.peer.Load()).Close())
	}
	return kernel
}

// dial returns the events that the guest delivers, too.
func (vm *hybridVM) dial(t *testing.T, options GuestOptions) (*Guest, <-chan *api.Event) {
	events := make(chan *api.Event, 100)
	options.OnEvent = func(event *api.Event) { events <- event }
	options.OnFault = func(err error) { t.Errorf("a fault: %v", err) }
	g := DialGuest(table.GuestChannel{Kind: table.HybridVsock, Path: vm.socket}, options)
	t.Cleanup(func() { check(t, g.Close()) })
	return g, events
}

func wantEvent(t *testing.T, events <-chan *api.Event, offset, number uint64) {
	t.Helper()
	select {
	case event := <-events:
		if event.Offset != offset || event.Sequence != number {
			t.Fatalf("got %v, want offset %d and number %d", event, offset, number)
		}
	case <-patient(t).Done():
		t.Fatalf("no event came with offset %d", offset)
	}
}

func until(t *testing.T, done func() bool) {
	t.Helper()
	for ctx := patient(t); !done(); time.Sleep(5 * time.Millisecond) {
		check(t, ctx.Err())
	}
}

func TestGuestThatBootsLateAndReboots(t *testing.T) {
	t.Parallel()
	vm := newHybridVM(t)
	g, events := vm.dial(t, GuestOptions{Instance: "a"})
	until(t, func() bool { return vm.refused.Load() >= 2 })
	vm.boot(t, monitor.Options{}).batches <- 2
	wantEvent(t, events, 1, 1)
	wantEvent(t, events, 2, 2)
	check(t, g.Enforce(patient(t), fakeTable(9, 0), table.ProcessLimit{}))
	before, err := g.Await(patient(t))
	check(t, err)

	vm.boot(t, monitor.Options{}).batches <- 1
	wantEvent(t, events, 1, 1)
	if after, err := g.Await(patient(t)); err != nil || after.Session == before.Session || before.Tag != 9 || after.Tag != 0 {
		t.Errorf("it was %+v, and is %+v, %v", before, after, err)
	}
	check(t, vm.sensor.Load().Leave(patient(t)))
	until(t, g.HandedOver)
}

func TestCloneLeavesItsOriginalsEventsBehind(t *testing.T) {
	t.Parallel()
	vm := newHybridVM(t)
	kernel := vm.boot(t, monitor.Options{})
	original, events := vm.dial(t, GuestOptions{Instance: "original"})
	kernel.batches <- 1
	wantEvent(t, events, 1, 1)
	until(t, func() bool { return kernel.freed.Load() == 1 })
	check(t, original.Close())
	kernel.batches <- 2 // these are in the snapshot
	until(t, func() bool { return kernel.generated.Load() == 3 })

	var generated atomic.Uint64
	clone, events := vm.dial(t, GuestOptions{Instance: "clone", OnCounts: func(n, _ uint64, _ bool) { generated.Store(n) }})
	_, err := clone.Await(patient(t))
	check(t, err)
	kernel.batches <- 1
	wantEvent(t, events, 4, 1)
	until(t, func() bool { return generated.Load() == 1 })
}

func TestWorkloadWithoutLSMWaitsForTheHost(t *testing.T) {
	t.Parallel()
	vm, waived := newHybridVM(t), new(atomic.Bool)
	vm.boot(t, monitor.Options{LSM: errors.New("none"), OnWaived: func() { waived.Store(true) }})
	g, _ := vm.dial(t, GuestOptions{})
	if info, err := g.Await(patient(t)); err != nil || info.LSM == nil || waived.Load() {
		t.Fatalf("got %+v, %v; it may start: %t", info, err, waived.Load())
	}
	g.AcceptNoLSM()
	until(t, waived.Load)
}
