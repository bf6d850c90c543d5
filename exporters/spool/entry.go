package spool

import (
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/palisade-sandbox/palisade/api"
)

// kind is the type of a frame. The values are stored.
type kind uint8

const (
	kindRoutine  kind = 1 // an event that is neither of the next two
	kindDenial   kind = 2 // a denial or kill, audited or not
	kindLandmark kind = 3 // a start, end, change or finding
	kindIdentity kind = 4 // a sandbox, which later frames refer to by number
	kindGap      kind = 5 // the count events up to cursor were discarded
	kindTally    kind = 6 // count of the discarded events up to cursor were owner's
)

func (k kind) isEvent() bool { return k >= kindRoutine && k <= kindLandmark }

func kindOf(event *api.Event) kind {
	switch event.GetBody().(type) {
	case *api.Event_Started, *api.Event_Ended, *api.Event_Change, *api.Event_Finding:
		return kindLandmark
	}
	if action := event.GetVerdict().GetAction(); action == api.Action_ACTION_DENY || action == api.Action_ACTION_KILL {
		return kindDenial
	}
	return kindRoutine
}

// entry is an event, a gap or a tally.
type entry struct {
	kind    kind
	damaged bool // a gap that no frame explains
	cursor  uint64
	owner   owner
	count   uint64
	who     *identity // nil for an event without a sandbox
	data    []byte    // the event, less its sandbox
}

func (e *entry) account() account { return account{e.owner, e.kind} }

// weight estimates the memory that an event takes, queued or encoded in full.
func (e *entry) weight() int64 {
	const overhead = 96
	if e.who == nil {
		return int64(overhead + len(e.data))
	}
	return int64(overhead + len(e.data) + len(e.who.encoded))
}

// marshalEvent encodes all but the sandbox. Other goroutines may be reading
// event, so that field can't be cleared in place.
func marshalEvent(event *api.Event) ([]byte, error) {
	return marshal(&api.Event{
		Uid:          event.GetUid(),
		TimeUnixNano: event.GetTimeUnixNano(),
		Source:       event.GetSource(),
		Sequence:     event.GetSequence(),
		Count:        event.GetCount(),
		Verdict:      event.GetVerdict(),
		Process:      event.GetProcess(),
		Truncated:    event.GetTruncated(),
		Offset:       event.GetOffset(),
		GuestSession: event.GetGuestSession(),
		Tally:        event.GetTally(),
		Body:         event.GetBody(),
	})
}

var errTooLarge = errors.New("it is larger than 4 MiB")

// marshal replaces what isn't UTF-8 in string fields, which protobuf refuses:
// a sandbox must not erase a finding by getting an odd byte into its text.
func marshal(message proto.Message) ([]byte, error) {
	options := proto.MarshalOptions{Deterministic: true}
	data, err := options.Marshal(message)
	if err != nil {
		message = proto.Clone(message)
		if err = protorange.Range(message.ProtoReflect(), mendString); err == nil {
			data, err = options.Marshal(message)
		}
	}
	if len(data) > maxPayload {
		return nil, errTooLarge
	}
	return data, err
}

func mendString(path protopath.Values) error {
	last := path.Index(-1)
	text, ok := last.Value.Interface().(string)
	if !ok {
		return nil
	}
	mended := protoreflect.ValueOfString(strings.ToValidUTF8(text, "\uFFFD"))
	switch parent := path.Index(-2).Value; last.Step.Kind() {
	case protopath.FieldAccessStep:
		parent.Message().Set(last.Step.FieldDescriptor(), mended)
	case protopath.ListIndexStep:
		parent.List().Set(last.Step.ListIndex(), mended)
	case protopath.MapIndexStep:
		parent.Map().Set(last.Step.MapIndex(), mended)
	}
	return nil
}
