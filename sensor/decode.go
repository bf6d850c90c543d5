package sensor

import (
	"fmt"
	"unsafe"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// split copies a struct of the programs' from the front of raw, and returns what follows it.
func split[T any](raw []byte) (value T, rest []byte, err error) {
	size := int(unsafe.Sizeof(value))
	if len(raw) < size {
		return value, nil, fmt.Errorf("a record of %d bytes is too short for a %T", len(raw), value)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), size), raw)
	return value, raw[size:], nil
}

// decode turns a ring record into an event that shares no memory with it. Its
// time counts from boot.
func decode(raw []byte) (Record, error) {
	header, _, err := split[bpf.EventsRecordHeader](raw)
	if err != nil {
		return Record{}, err
	}
	event := &api.Event{
		TimeUnixNano: int64(header.Time),
		Truncated:    flagged(header, bpf.EventsRecordFlagRECORD_TRUNCATED),
	}
	if header.Action != uint8(bpf.EventsActionACTION_NONE) {
		event.Verdict = &api.Verdict{
			Action:    api.Action(header.Action),
			Audited:   flagged(header, bpf.EventsRecordFlagRECORD_AUDITED),
			Reason:    api.Reason(header.Reason),
			RuleIndex: header.Rule,
			PolicyTag: header.PolicyTag,
		}
	}
	switch bpf.EventsRecordKind(header.Kind) {
	case bpf.EventsRecordKindRECORD_CONNECTION, bpf.EventsRecordKindRECORD_LOOKUP:
		echo, err := decodeNetwork(raw, event)
		return Record{Sandbox: header.Sandbox, Event: event, echo: echo}, err
	default:
		err = decodeTask(raw, event)
	}
	return Record{Sandbox: header.Sandbox, Number: header.Number, Event: event}, err
}

func flagged(header bpf.EventsRecordHeader, flag bpf.EventsRecordFlag) bool {
	return header.Flags&uint8(flag) != 0
}
