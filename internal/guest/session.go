package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// session is init's side of the control stream.
type session struct {
	vm      bool
	streams [wire.Streams]*os.File
	out     outbox
	ended   chan error

	setup    *api.HostMessage_Setup
	kernel   *enforcer.Enforcer
	table    table.Table
	monitor  *monitor
	workload *workload
}

func newSession(streams [wire.Streams]*os.File, vm bool) *session {
	ended := make(chan error, 2)
	return &session{vm: vm, streams: streams, out: newOutbox(streams[wire.Control], ended), ended: ended}
}

// serve returns when the control stream ends.
func (s *session) serve() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return fmt.Errorf("uname: %w", err)
	}
	hello := &api.GuestMessage_Hello{Version: wire.Version, KernelRelease: []byte(unix.ByteSliceToString(name.Release[:]))}
	// Not through the outbox: until this write succeeds, a port may not be
	// connected yet, and reading it would give an end of file.
	if err := wire.NewWriter(s.streams[wire.Control], wire.MaxGuestMessage).Write(&api.GuestMessage{Body: &api.GuestMessage_Hello_{Hello: hello}}); err != nil {
		return fmt.Errorf("greet the host: %w", err)
	}
	go func() { s.ended <- s.obey() }()
	if err := <-s.ended; !errors.Is(err, io.EOF) {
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
			s.out.fail(failure)
		}
	}
}

func (s *session) handle(message *api.HostMessage) error {
	running := s.workload != nil
	preparing := s.setup != nil && !running
	switch {
	case s.setup == nil && message.GetSetup() != nil:
		return s.setUp(message.GetSetup())
	case preparing && message.GetResolve() != nil:
		return s.resolve(texts(message.GetResolve().Paths))
	case preparing && s.kernel != nil && s.monitor == nil && message.GetTablePart() != nil:
		return s.addTablePart(message.GetTablePart())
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
	if s.vm {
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
	ready := &api.GuestMessage_Ready{Users: map[uint32][]byte{}}
	for uid, name := range resolve.Users("/") {
		ready.Users[uid] = []byte(name)
	}
	if s.vm {
		var err error
		if s.kernel, err = newEnforcer(); err != nil {
			ready.LsmError = []byte(err.Error())
		}
	}
	ready.ClockUnixNano = time.Now().UnixNano()
	s.out <- &api.GuestMessage{Body: &api.GuestMessage_Ready_{Ready: ready}}
	return nil
}

func (s *session) resolve(paths []string) error {
	found, err := resolve.In("/", paths)
	if err != nil {
		return err
	}
	result := new(api.GuestMessage_Resolved)
	for _, written := range paths {
		answer := &api.GuestMessage_ResolvedPath{Path: []byte(found.Paths[written]), MultiCall: found.MultiCall[written] != ""}
		for _, link := range found.Links[written] {
			answer.Links = append(answer.Links, []byte(link))
		}
		result.Paths = append(result.Paths, answer)
	}
	s.out <- &api.GuestMessage{Body: &api.GuestMessage_Resolved_{Resolved: result}}
	return nil
}

func (s *session) addTablePart(part *api.HostMessage_TablePart) (err error) {
	s.table = append(s.table, part.Cells...)
	if !part.Last {
		return nil
	}
	var ports []string
	for _, stream := range s.streams {
		ports = append(ports, stream.Name())
	}
	if s.monitor, err = enforce(s.kernel, s.table, ports); err != nil {
		return err
	}
	s.table = nil
	s.out <- &api.GuestMessage{Body: &api.GuestMessage_Enforcing_{Enforcing: &api.GuestMessage_Enforcing{}}}
	return nil
}

func (s *session) start(start *api.HostMessage_Start) (err error) {
	if s.monitor != nil {
		s.monitor.start(s.out)
	}
	if s.workload, err = startWorkload(start, s.streams, confinement{unprivileged: !s.vm, inCgroup: s.setup.WorkloadCgroup}); err != nil {
		return err
	}
	go func() {
		exited, err := s.workload.wait()
		if err == nil && s.monitor != nil {
			exited.Counts, err = s.monitor.stop()
		}
		if s.vm {
			unix.Sync() // the workspace is complete before the host hears of the end
		}
		if err != nil {
			s.out.fail(err)
			return
		}
		s.out <- &api.GuestMessage{Body: &api.GuestMessage_Exited_{Exited: exited}}
	}()
	return nil
}
