package vmm

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/guest/monitor"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// fakeKernel reports the batches that a test gives it.
type fakeKernel struct {
	batches          chan int
	generated, freed atomic.Uint64

	mu     sync.Mutex
	tables []table.Table
	limit  table.ProcessLimit
	// refuse, if set, decides about each table.
	refuse func(table.Table) error
}

func (k *fakeKernel) Enforce(compiled table.Table, limit table.ProcessLimit) error {
	if k.refuse != nil {
		if err := k.refuse(compiled); err != nil {
			return err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.tables, k.limit = append(k.tables, compiled), limit
	return nil
}

func (k *fakeKernel) enforced() ([]table.Table, table.ProcessLimit) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.tables, k.limit
}

// Run numbers events from 1, and fails at a batch of -1.
func (k *fakeKernel) Run(deliver func(*api.Event), commit func()) error {
	for size := range k.batches {
		if size < 0 {
			return errors.New("the ring \x1bbroke")
		}
		for range size {
			deliver(&api.Event{Offset: k.generated.Add(1), Sequence: k.generated.Load(), Body: &api.Event_File{File: &api.File{Path: []byte("/some\x00file")}}})
		}
		commit()
		k.freed.Store(k.generated.Load())
	}
	return nil
}

func (k *fakeKernel) Stop() error { close(k.batches); return nil }

func (k *fakeKernel) Status(status *api.SensorMessage_Status) error {
	status.Generated, status.Processes = k.generated.Load(), 7
	return nil
}

// fakePort is a serial port as a guest sees it: one stream of bytes, with no sign
// of where one connection ends and the next begins.
type fakePort struct {
	listener net.Listener
	// budget, if set, says how many bytes each connection carries each way before it is cut.
	budget func() (in, out int)

	mu      sync.Mutex
	peer    net.Conn
	in, out int
	dialled int
}

func (p *fakePort) Read(data []byte) (int, error) {
	for {
		if p.peer == nil { // only Read changes it
			peer, err := p.listener.Accept()
			if err != nil {
				return 0, err
			}
			p.mu.Lock()
			p.peer, p.in, p.out, p.dialled = peer, 1<<40, 1<<40, p.dialled+1
			if p.budget != nil {
				p.in, p.out = p.budget()
			}
			p.mu.Unlock()
		}
		if n, _ := p.peer.Read(data[:min(len(data), p.in)]); n > 0 {
			p.in -= n
			return n, nil
		}
		p.cut()
		p.mu.Lock()
		p.peer = nil
		p.mu.Unlock()
	}
}

func (p *fakePort) Write(data []byte) (int, error) {
	p.mu.Lock()
	peer, room := p.peer, min(len(data), p.out)
	p.out -= room
	p.mu.Unlock()
	if peer != nil {
		if _, err := peer.Write(data[:room]); err != nil || room < len(data) {
			_ = peer.Close()
		}
	}
	return len(data), nil
}

func (p *fakePort) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.peer != nil {
		_ = p.peer.Close()
	}
}

// vanish is the end of the VMM.
func (p *fakePort) vanish() {
	_ = p.listener.Close()
	p.cut()
}

func listenAt(t testing.TB, socket string) net.Listener {
	file, err := listen(socket)
	check(t, err)
	defer closeFiles(file)
	listener, err := net.FileListener(file)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// fakeVM is the real monitor, between a fake kernel and a fake port.
type fakeVM struct {
	*fakeKernel
	*fakePort
	monitor *monitor.Monitor
	socket  string
	options monitor.Options
}

func newFakeVM(t *testing.T) *fakeVM {
	vm := &fakeVM{fakeKernel: &fakeKernel{batches: make(chan int, 1000)}, fakePort: new(fakePort), socket: socketPath(t)}
	vm.options = monitor.Options{Root: t.TempDir(), Kernel: vm.fakeKernel}
	return vm
}

func (vm *fakeVM) start(t *testing.T) *fakeVM {
	vm.listener, vm.monitor = listenAt(t, vm.socket), monitor.New(vm.options)
	var served sync.WaitGroup
	served.Go(func() { _ = vm.monitor.Serve(vm.fakePort) })
	t.Cleanup(func() { vm.vanish(); served.Wait() })
	return vm
}

// witness keeps what a Guest reports. Read it after Close.
type witness struct {
	events, committed  []*api.Event
	hellos             []GuestInfo
	generated, dropped uint64
	finals             int
	faults             []error
}

func (w *witness) options() GuestOptions {
	return GuestOptions{
		OnHello: func(info GuestInfo) { w.hellos = append(w.hellos, info) },
		OnEvent: func(event *api.Event) { w.events = append(w.events, event) },
		Commit:  func() { w.committed = w.events },
		OnFault: func(err error) { w.faults = append(w.faults, err) },
		OnCounts: func(generated, dropped uint64, final bool) {
			if w.generated, w.dropped = generated, dropped; final {
				w.finals++
			}
		},
	}
}

func serial(socket string) table.GuestChannel {
	return table.GuestChannel{Kind: table.Serial, Path: socket}
}

func dialGuest(t testing.TB, socket string, options GuestOptions) *Guest {
	g := DialGuest(serial(socket), options)
	t.Cleanup(func() { check(t, g.Close()) })
	return g
}

func fakeTable(tag uint32, cells int) table.Table {
	compiled := make(table.Table, table.HeaderCells+cells)
	for i := range compiled {
		compiled[i] = uint64(i) * uint64(tag)
	}
	compiled[table.CellTag] = uint64(tag)
	return compiled
}
