package vmm

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

const (
	// maxUncommitted holds even if a guest never ends its batch.
	maxUncommitted = 1024
	// countsInterval keeps a guest from having each of a flood of counts reported.
	countsInterval = 500 * time.Millisecond
)

var errSensorVersion = errors.New("the guest's sensor speaks another protocol")

// guestReader is the part of a Guest that belongs to its reading goroutine.
type guestReader struct {
	// offset is that of the last event delivered in the session, and number the highest.
	session, offset, number uint64

	uncommitted int
	helloWait   time.Duration

	counted, faulted time.Time
}

// greet skips what was meant for earlier connections, up to the answer to this one's Open.
func (g *Guest) greet(in *wire.Scanner, c *guestConnection, nonce uint64) error {
	message := new(api.SensorMessage)
	for {
		err := in.Read(message)
		if err == nil && message.GetHello() != nil && message.GetHello().Nonce == nonce {
			break
		}
		if err != nil && !errors.Is(err, wire.ErrDamaged) {
			return err
		}
	}
	hello, greeted := message.GetHello(), time.Now()
	if hello.Version != wire.SensorVersion {
		return fmt.Errorf("%w (%d, not %d); start the VM with this build's palisade-guest", errSensorVersion, hello.Version, wire.SensorVersion)
	}
	renewed := g.reader.session != 0 && hello.Session != g.reader.session
	if g.reader.session = hello.Session; renewed {
		g.reader.offset, g.reader.number = 0, 0
	}
	info := GuestInfo{
		Kernel: guestText(hello.KernelRelease), Users: map[uint32]string{}, Clock: time.Unix(0, hello.ClockUnixNano),
		Tag: hello.PolicyTag, Session: hello.Session, Service: hello.Service,
	}
	for uid, name := range hello.Users {
		if len(info.Users) < resolve.MaxUsers && len(name) <= resolve.MaxUserName {
			info.Users[uid] = guestText(name)
		}
	}
	if len(hello.LsmError) > 0 {
		info.LSM = errors.New(guestText(hello.LsmError))
	}
	if g.options.OnHello != nil {
		theirs := info
		theirs.Users = maps.Clone(info.Users)
		g.options.OnHello(theirs)
	}
	g.update(func(s *guestState) {
		s.connection, s.info, s.greeted, s.trouble = c, info, greeted, nil
		s.final, s.left = s.final && !renewed, false
		if s.waived {
			c.waive()
		}
	})
	return nil
}

// follow reads a connection to its end. The error wraps ErrGuestStream if the guest broke the protocol.
func (g *Guest) follow(in *wire.Scanner, c *guestConnection) error {
	for {
		message := new(api.SensorMessage)
		err := in.Read(message)
		if errors.Is(err, wire.ErrDamaged) {
			return fmt.Errorf("%w: its sensor sent %w", ErrGuestStream, err)
		} else if err != nil {
			return err
		}
		if message.ClockUnixNano != 0 && g.options.OnClock != nil {
			g.options.OnClock(time.Unix(0, message.ClockUnixNano))
		}
		switch state, _ := g.current(); {
		case message.GetEvent().GetOffset() > g.reader.offset && !state.final:
			g.deliver(message.GetEvent(), message.Number)
		case message.GetBatch() != nil:
			g.commit()
			replace(c.acknowledgements, message.GetBatch().Offset)
		case message.GetStatus() != nil:
			g.takeStatus(message.GetStatus(), state)
		case message.GetClaim() != nil:
			if g.options.OnClaim != nil {
				g.options.OnClaim(message.GetClaim())
			}
		case message.GetReply() != nil:
			g.update(func(s *guestState) { s.info.Tag = message.GetReply().PolicyTag })
			if request := message.GetReply().Request; request != 0 && c.awaited.CompareAndSwap(request, 0) {
				replace(c.replies, message.GetReply())
			}
		default:
			return unexpected(message)
		}
	}
}

func (g *Guest) deliver(event *api.Event, number uint64) {
	event.Sequence = number
	g.reader.offset, g.reader.number = event.Offset, max(g.reader.number, number)
	if g.options.OnEvent != nil {
		g.options.OnEvent(event)
	}
	if g.reader.uncommitted++; g.reader.uncommitted == maxUncommitted {
		g.commit()
	}
}

func (g *Guest) commit() {
	if g.reader.uncommitted > 0 && g.options.Commit != nil {
		g.options.Commit()
	}
	g.reader.uncommitted = 0
}

func (g *Guest) takeStatus(status *api.SensorMessage_Status, was guestState) {
	if g.options.OnHeartbeat != nil && !status.Final && !was.final {
		g.options.OnHeartbeat(status.Claims)
	}
	var failure error
	// A service has no final counts, which would excuse it from further heartbeats.
	final := status.Final && !was.info.Service
	switch {
	case was.final:
	case len(status.Failure) > 0:
		failure = fmt.Errorf("%w: its sensor failed: %s", ErrGuestStream, guestText(status.Failure))
		g.fault(failure)
	case final || status.Leaving && !was.left || time.Since(g.reader.counted) >= countsInterval:
		g.commit()
		g.reader.counted = time.Now()
		if g.options.OnCounts != nil {
			g.options.OnCounts(status.Generated, status.Dropped, final)
		}
	}
	g.update(func(s *guestState) {
		s.heard, s.processes, s.failure = time.Now(), status.Processes, failure
		s.final = was.final || final && failure == nil
		s.left = was.left || status.Leaving && failure == nil
	})
}

func (g *Guest) fault(err error) {
	if g.options.OnFault != nil && time.Since(g.reader.faulted) >= faultInterval {
		g.reader.faulted = time.Now()
		g.options.OnFault(err)
	}
}
