package control

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
)

// strictJSON is a Connect codec, by its name, that refuses unknown fields. Connect's
// own ignores them, so a misspelt "dryRun" would stop sandboxes.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a message", value)
	}
	return protojson.Marshal(message)
}

func (strictJSON) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a message", value)
	}
	return protojson.Unmarshal(data, message)
}

// refuseUnknownFields keeps a later client from asking for a control that this agent would leave off.
func refuseUnknownFields(request proto.Message) error {
	return protorange.Range(request.ProtoReflect(), func(at protopath.Values) error {
		if at.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
			return fmt.Errorf("%s has a field that this agent doesn't know; upgrade the agent", at.Index(-2).Value.Message().Descriptor().Name())
		}
		return nil
	})
}
