package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/guest/monitor"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// session is init's side of the control stream.
type session struct {
	streams [wire.Streams]*os.File
	// sensorPort is nil except in a VM.
	sensorPort *os.File
	out        *wire.Writer

	setup    *api.HostMessage_Setup
	monitor  *monitor.Monitor
	workload *workload

	// mu keeps Guarded and Unguarded in the order of what they tell of.
	mu        sync.Mutex
	unguarded bool
}

func newSession(streams [wire.Streams]*os.File, sensorPort *os.File) *session {
	return &session{streams: streams, sensorPort: sensorPort, out: wire.NewWriter(streams[wire.Control], wire.MaxGuestMessage)}
}

func (s *session) inVM() bool { return s.sensorPort != nil }

// send drops its error: if the stream is broken, reading it fails too, which ends init.
func (s *session) send(message *api.GuestMessage) { _ = s.out.Write(message) }

// fail tells the host why init can't go on. The host then ends the sandbox.
func (s *session) fail(err error) {
	s.send(&api.GuestMessage{Body: &api.GuestMessage_Failure_{Failure: &api.GuestMessage_Failure{Reason: []byte(err.Error())}}})
}

// serve returns when the control stream ends.
func (s *session) serve() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return fmt.Errorf("uname: %w", err)
	}
	hello := &api.GuestMessage_Hello{Version: wire.Version, KernelRelease: []byte(unix.ByteSliceToString(name.Release[:]))}
	// Until this write succeeds, a port may not be connected yet, and reading it
	// would give an end of file.
	if err := s.out.Write(&api.GuestMessage{Body: &api.GuestMessage_Hello_{Hello: hello}}); err != nil {
		return fmt.Errorf("greet the host: %w", err)
	}
	if err := s.obey(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("control stream: %w", err)
	}
	return nil
}

// obey handles the host's messages. After a failure it only waits for the end.
func (s *session) obey() error {
	in := wire.NewReader(s.streams[wire.Control], wire.MaxHostMessage)
	var failure error
	for {
		message := new(api.HostMessage)
		if err := in.Read(message); err != nil {
			return err
		}
		if failure != nil {
			continue
		}
		if failure = s.handle(message); failure != nil {
			s.fail(failure)
		}
	}
}

func (s *session) handle(message *api.HostMessage) error {
	running := s.workload != nil
	preparing := s.setup != nil && !running
	switch {
	case s.setup == nil && message.GetSetup() != nil:
		return s.setUp(message.GetSetup())
	case preparing && message.GetStart() != nil:
		return s.start(message.GetStart())
	case running && message.GetSignal() != nil:
		s.workload.signal(unix.Signal(message.GetSignal().Number))
		return nil
	case running && message.GetResize() != nil:
		s.workload.stdio.resize(message.GetResize())
		return nil
	case running && message.GetCloseOutput() != nil:
		s.workload.stdio.closeOutput(message.GetCloseOutput().Descriptor_)
		return nil
	}
	return fmt.Errorf("init didn't expect a %T from the host", message.Body)
}

func (s *session) setUp(setup *api.HostMessage_Setup) error {
	s.setup = setup
	prepare := prepareNamespaces
	if s.inVM() {
		prepare = prepareVM
	}
	if err := prepare(setup); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := configureNetwork(setup.Link); err != nil {
		return err
	}
	if s.inVM() {
		s.startMonitor()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send(&api.GuestMessage{Body: &api.GuestMessage_Ready_{Ready: &api.GuestMessage_Ready{NeedsPolicy: s.unguarded}}})
	if s.inVM() {
		go s.monitor.ServePort(s.sensorPort) // only now, as Ready precedes Guarded
	}
	return nil
}

// startMonitor prepares to confine everything but init, and to keep the
// workload from the ports, through which it could speak as init.
func (s *session) startMonitor() {
	ports := []string{s.sensorPort.Name()}
	for _, stream := range s.streams {
		ports = append(ports, stream.Name())
	}
	kernel, err := monitor.OpenKernel(cgroupRoot, ports)
	s.unguarded = err == nil
	s.monitor = monitor.New(monitor.Options{Root: "/", Kernel: kernel, LSM: err, OnEnforced: s.guarded})
}

func (s *session) guarded() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unguarded {
		s.unguarded = false
		s.send(&api.GuestMessage{Body: &api.GuestMessage_Guarded_{Guarded: &api.GuestMessage_Guarded{}}})
	}
}

func (s *session) start(start *api.HostMessage_Start) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unguarded {
		s.send(&api.GuestMessage{Body: &api.GuestMessage_Unguarded_{Unguarded: &api.GuestMessage_Unguarded{}}})
		return nil
	}
	if s.workload, err = startWorkload(start, s.streams, confinement{unprivileged: !s.inVM(), inCgroup: s.setup.WorkloadCgroup}); err != nil {
		return err
	}
	go func() {
		exited, err := s.workload.wait()
		if s.inVM() {
			s.monitor.Finish()
			unix.Sync() // the workspace is complete before the host hears of the end
		}
		if err != nil {
			s.fail(err)
			return
		}
		s.send(&api.GuestMessage{Body: &api.GuestMessage_Exited_{Exited: exited}})
	}()
	return nil
}
