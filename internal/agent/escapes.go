package agent

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// escapesPerMinute bounds the findings about one VMM. Each further denial is still an event.
const escapesPerMinute = 20

// escapes turns what a confined VMM is denied into findings. It belongs to the ring's reader.
type escapes struct {
	since time.Time
	count int
}

// finding returns the one that follows from an event of a VM's sandbox in the host's kernel, or nil.
func (e *escapes) finding(event *api.Event) *api.Event {
	if event.GetVerdict().GetAction() < api.Action_ACTION_DENY {
		return nil
	}
	var attempt string
	switch body := event.GetBody().(type) {
	case *api.Event_Exec:
		attempt = fmt.Sprintf("run %.300q", body.Exec.GetPath())
	case *api.Event_File:
		attempt = fmt.Sprintf("use the file %.300q", body.File.GetPath())
	case *api.Event_Syscall:
		attempt = fmt.Sprintf("use the operation %q", body.Syscall.GetName())
	default:
		return nil // a refused packet is the guest's doing, and a refused device may be anyone's
	}
	if time.Since(e.since) > time.Minute {
		e.since, e.count = time.Now(), 0
	}
	if e.count++; e.count > escapesPerMinute {
		return nil
	}
	finding := findingEvent(api.FindingKind_FINDING_KIND_VMM_ESCAPE, "the VMM tried to "+attempt+", and was refused")
	finding.Process = proto.CloneOf(event.GetProcess())
	return finding
}

// takeRecord passes on an event from the host's ring.
func (s *sandbox) takeRecord(event *api.Event) {
	s.agent.inventory.name(event.GetDevice().GetDevice())
	var finding *api.Event
	// The denial that a stop puts on forks is no escape.
	if r := s.now(); r.VM != nil && r.Stopped == "" {
		finding = s.escapes.finding(event)
	}
	if s.report.fromHost(event); finding != nil {
		s.report.fromHost(finding)
	}
}
