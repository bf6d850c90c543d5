package sensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// A snapshot is the magic, a byte of version, the fields, and a CRC-32 of all that.
const (
	snapshotMagic   = "palisade-stream"
	snapshotVersion = 1
)

// Snapshot returns the stream's state for RestoreStream. It leaves out
// policies, users and the guest's clock.
//
// It covers every event delivered so far, and a restored stream drops those as
// repeats: store the events before the snapshot.
func (s *Stream) Snapshot() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &codec{data: append([]byte(snapshotMagic), snapshotVersion)}
	s.code(c)
	return binary.BigEndian.AppendUint32(c.data, crc32.ChecksumIEEE(c.data))
}

// RestoreStream returns the stream that a snapshot was taken of, with deliver as
// for NewStream. The caller then replays the events stored since, and gives it
// its policies, its users and the guest's clock again.
func RestoreStream(snapshot []byte, deliver func(*api.Event)) (*Stream, error) {
	rest, ok := bytes.CutPrefix(snapshot, []byte(snapshotMagic))
	if !ok || len(rest) < 1+crc32.Size {
		return nil, errors.New("restore an event stream: this is not a snapshot of one")
	}
	if rest[0] != snapshotVersion {
		return nil, fmt.Errorf("restore an event stream: the snapshot has version %d, and this build reads only version %d",
			rest[0], snapshotVersion)
	}
	end := len(snapshot) - crc32.Size
	if crc32.ChecksumIEEE(snapshot[:end]) != binary.BigEndian.Uint32(snapshot[end:]) {
		return nil, errors.New("restore an event stream: the snapshot is damaged: its checksum is wrong")
	}
	s, c := NewStream(nil, deliver), &codec{reading: true, data: rest[1 : len(rest)-crc32.Size]}
	s.code(c)
	if c.failed || len(c.data) > 0 {
		return nil, errors.New("restore an event stream: the snapshot is damaged: its contents are inconsistent")
	}
	return s, nil
}

func (s *Stream) code(c *codec) {
	hasID := s.id != nil
	c.flags(&hasID, &s.started, &s.ended)
	if hasID {
		if c.reading {
			s.id = &api.Sandbox{}
		}
		c.message(s.id)
	}
	c.message(s.totals)
	number(c, &s.notices, &s.guestSeries.session, &s.guestSeries.highest, &s.guestSeries.skipped, &s.guestSeries.told)
	for _, from := range []*source{&s.host, &s.guest} {
		l := &from.ledger
		c.text(&from.processPrefix)
		number(c, &from.sequence, &from.offset, &from.actions, &from.lost, &l.received, &l.rejected, &l.missing, &l.reported, &l.due)
		number(c, &from.lastTime, &l.dueSince)
		from.processes.code(c)
	}
}

// Replay applies an event that this sandbox's stream once delivered, without
// delivering or changing it. It ignores an event that the stream already
// covers, and one of another sandbox. Events must come in their first order.
//
// A Started or Change brings its identity with it, so SetIdentity comes after.
func (s *Stream) Replay(event *api.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, id := s.source(event.GetSource()), event.GetSandbox()
	if s.ended || event.GetSequence() <= from.sequence || id.GetId() != s.id.GetId() || id.GetInstance() != s.id.GetInstance() {
		return
	}
	from.sequence = event.Sequence
	s.enterSession(event.GuestSession)
	if fromKernel(event) {
		from.offset = max(from.offset, event.Offset)
	}
	s.catchUp(event.Tally)
	if event.Process != nil {
		from.processes.attribute(asReported(event), from.processPrefix, nil)
	}
	s.advance(from, event)

	switch body := event.Body.(type) {
	case *api.Event_Started:
		s.setIdentity(id)
		s.guest.lastTime = min(s.guest.lastTime, event.TimeUnixNano)
	case *api.Event_Change:
		s.setIdentity(id)
	case *api.Event_Ended:
		if totals := body.Ended.GetTotals(); totals != nil {
			s.totals = proto.CloneOf(totals)
		}
	}
}

// asReported returns what the process table saw of an event that it has attributed.
func asReported(event *api.Event) *api.Event {
	p := event.Process
	seen := &api.Process{
		ExecId: p.ExecId, StartTicks: p.StartTicks, Name: p.Name,
		Pid: p.Pid, ParentPid: p.ParentPid, Uid: p.Uid, Gid: p.Gid,
	}
	out := &api.Event{Process: seen, Truncated: event.Truncated}
	if exec := event.GetExec(); exec != nil {
		out.Body = &api.Event_Exec{Exec: &api.Exec{Path: exec.Path, Argv: exec.Argv, Cwd: exec.Cwd, ExecId: exec.ExecId}}
		if next := exec.Process; next != nil {
			seen.ParentPid, seen.Uid, seen.Gid = next.ParentPid, next.Uid, next.Gid
		}
	} else if event.GetExit() != nil {
		out.Body = event.Body
	}
	return out
}
