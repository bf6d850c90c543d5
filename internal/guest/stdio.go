package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// endOfFile is a terminal's Ctrl-D.
const endOfFile = 4

// stdio connects the workload's standard streams to the host.
type stdio struct {
	// theirs are the workload's ends, and ours those that init relays, if any.
	theirs, ours [3]*os.File
	// Init holds slave open, so that a workload may close its terminal and open it again.
	master, slave *os.File
}

// openStdio makes pipes and a terminal that belong to owner, who can then open
// them again as /dev/stdout and the like.
func openStdio(start *api.HostMessage_Start, owner resolve.User) (*stdio, error) {
	s := new(stdio)
	for i, wiring := range start.Stdio {
		var err error
		switch wiring {
		case api.HostMessage_WIRING_DIRECT:
			s.theirs[i] = os.NewFile(uintptr(wire.FirstDirectFD+i), "stdio")
			continue
		case api.HostMessage_WIRING_PIPE:
			if s.ours[i], s.theirs[i], err = os.Pipe(); i == 0 {
				s.ours[i], s.theirs[i] = s.theirs[i], s.ours[i]
			}
		case api.HostMessage_WIRING_TERMINAL:
			if s.master == nil {
				err = s.openTerminal()
			}
			if s.theirs[i] = s.slave; i != 2 {
				s.ours[i] = s.master
			}
		default:
			err = fmt.Errorf("unknown wiring %d", wiring)
		}
		if err == nil {
			err = s.theirs[i].Chown(int(owner.UID), int(owner.GID))
		}
		if err != nil {
			return nil, err
		}
	}
	s.resize(start.Window)
	return s, nil
}

func (s *stdio) openTerminal() (err error) {
	const flags = os.O_RDWR | unix.O_NOCTTY
	if s.master, err = os.OpenFile("/dev/pts/ptmx", flags, 0); err != nil {
		return err
	}
	var number uint32
	err = s.controlTerminal(func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	})
	if err != nil {
		return fmt.Errorf("unlock a terminal: %w", err)
	}
	s.slave, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
	return err
}

// controlTerminal avoids File.Fd, after which Close would no longer end a read.
func (s *stdio) controlTerminal(f func(fd int) error) error {
	raw, err := s.master.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	outer := raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(outer, inner)
}

// descriptors returns the workload's ends, in blocking mode if init made them.
func (s *stdio) descriptors() []uintptr {
	return []uintptr{s.theirs[0].Fd(), s.theirs[1].Fd(), s.theirs[2].Fd()}
}

// relay starts copying, once the workload has its ends. If a stream breaks, the
// host has gone, and init is about to.
func (s *stdio) relay(streams [wire.Streams]*os.File) {
	for _, file := range s.theirs {
		if file != s.slave {
			_ = file.Close()
		}
	}
	if input := s.ours[0]; input != nil {
		go func() {
			_ = wire.ReceiveChunks(streams[wire.Stdio], func(data []byte) {
				if _, err := input.Write(data); err != nil {
					select {} // the workload has closed its input, so take no more of the caller's
				}
			})
			if input == s.master {
				_, _ = input.Write([]byte{endOfFile})
			} else {
				_ = input.Close()
			}
		}()
	}
	for i, stream := range map[int]*os.File{1: streams[wire.Stdio], 2: streams[wire.Stderr]} {
		if s.ours[i] != nil {
			go func() { _ = wire.SendChunks(stream, s.ours[i]) }()
		}
	}
}

// resize does nothing without a terminal, or after a hang-up.
func (s *stdio) resize(size *api.HostMessage_Resize) {
	_ = s.controlTerminal(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.GetRows()), Col: uint16(size.GetColumns())})
	})
}

// closeOutput gives the workload a broken pipe, or hangs up its terminal.
func (s *stdio) closeOutput(descriptor uint32) {
	if descriptor == 1 || descriptor == 2 {
		_ = s.ours[descriptor].Close()
	}
}

// release lets the terminal's output end, once the workload has gone.
func (s *stdio) release() { _ = s.slave.Close() }
