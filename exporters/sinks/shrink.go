package sinks

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/palisade-sandbox/palisade/api"
)

// leastValue keeps addresses, and most of a name.
const leastValue = 32

// encode adds an event's line, without its newline. It cuts the event's values ever
// shorter until that is within the sink's limit, and adds nothing if it never is.
func (s *Sink) encode(lines []byte, event *api.Event) (_ []byte, fits bool) {
	start, limit, whole := len(lines), s.config.MaxEventBytes, event
	for room := limit / 2; ; room = room * 2 / 3 {
		lines = s.encoder.Append(lines[:start], event)
		if end := len(lines) - len("\n"); end-start <= limit {
			return lines[:end], true
		}
		uid, sandbox := event.Uid, event.Sandbox
		if room < leastValue {
			if len(sandbox.GetLabels()) == 0 {
				return lines[:start], false
			}
			// It is the labels that are too large, so the rest gets its room back.
			sandbox, event, room = proto.CloneOf(sandbox), whole, limit/2
			sandbox.Labels = nil
		}
		event = proto.CloneOf(event)
		cut(event.ProtoReflect(), room, 0)
		event.Uid, event.Sandbox, event.Truncated = uid, sandbox, true
	}
}

// cut leaves each value and each list about room bytes, and a process fewer ancestors the less room there is.
func cut(m protoreflect.Message, room, depth int) {
	const bytesPerLevel = 64
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
		case field.IsList():
			cutList(field, value.List(), room, depth)
		case field.Name() == "parent" && depth > 2+room/bytesPerLevel:
			m.Clear(field)
		default:
			value, _ = cutValue(field, value, room, depth)
			m.Set(field, value)
		}
		return true
	})
}

func cutList(field protoreflect.FieldDescriptor, list protoreflect.List, room, depth int) {
	left := room
	for i := range list.Len() {
		if left <= 0 {
			list.Truncate(i)
			return
		}
		value, size := cutValue(field, list.Get(i), max(left, leastValue), depth)
		list.Set(i, value)
		left -= size + 1
	}
}

func cutValue(field protoreflect.FieldDescriptor, value protoreflect.Value, room, depth int) (_ protoreflect.Value, size int) {
	switch field.Kind() {
	case protoreflect.BytesKind:
		size = min(len(value.Bytes()), room)
		return protoreflect.ValueOfBytes(value.Bytes()[:size]), size
	case protoreflect.StringKind:
		size = min(len(value.String()), room)
		return protoreflect.ValueOfString(strings.ToValidUTF8(value.String()[:size], "")), size
	case protoreflect.MessageKind:
		cut(value.Message(), room, depth+1)
		return value, proto.Size(value.Message().Interface())
	default:
		return value, 0
	}
}
