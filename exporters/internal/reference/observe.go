package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
)

type set map[string]bool

func (s set) String() string { return strings.Join(slices.Sorted(maps.Keys(s)), ", ") }

// sets gathers values by key.
type sets map[string]set

func (s sets) add(key, value string) {
	if s[key] == nil {
		s[key] = set{}
	}
	s[key][value] = true
}

// observed is what the samples' lines hold.
type observed struct {
	// These are by event code.
	classes, activities, severities sets
	// operations gives the activity of each operation on a file.
	operations sets
	// These are by a field's path: its type, and the subjects that can have it.
	types, subjects sets
}

// plausible leaves out the samples that pair a body with a verdict that it can't have.
func plausible(event *api.Event) bool {
	switch body := event.Body.(type) {
	case *api.Event_Exec, *api.Event_File, *api.Event_Syscall:
		return true
	case *api.Event_Lookup:
		return event.Verdict.GetAction() != api.Action_ACTION_KILL
	case *api.Event_Connection:
		return event.Verdict.GetAction() != api.Action_ACTION_KILL && agrees(event, body.Connection.State == api.ConnectionState_CONNECTION_STATE_REFUSED)
	case *api.Event_Device:
		return event.Verdict.GetAction() != api.Action_ACTION_KILL && agrees(event, body.Device.Change == api.DeviceChange_DEVICE_CHANGE_REFUSED)
	default:
		return event.Verdict == nil
	}
}

func agrees(event *api.Event, refused bool) bool {
	return refused == (event.Verdict.GetAction() == api.Action_ACTION_DENY)
}

func observe() (observed, error) {
	o, encoder := observed{sets{}, sets{}, sets{}, sets{}, sets{}, sets{}}, exporters.NewEncoder()
	for _, event := range slices.DeleteFunc(sample.All(), func(e *api.Event) bool { return !plausible(e) }) {
		var line map[string]any
		if err := json.Unmarshal(encoder.Append(nil, event), &line); err != nil {
			return o, err
		}
		subject, what := exporters.Code(event)
		code, activity := subject+"."+what, fmt.Sprint(line["activity_id"], " ", line["activity_name"])
		o.classes.add(code, fmt.Sprint(line["class_uid"]))
		o.severities.add(code, fmt.Sprint(line["severity_id"]))
		if unmapped, _ := line["unmapped"].(map[string]any); subject == "file" {
			o.operations.add(fmt.Sprint(unmapped["operation"]), activity)
			activity = "[By operation](#file-operations)"
		}
		o.activities.add(code, activity)
		o.walk(subject, "", line)
	}
	return o, nil
}

// walk notes the fields of a value. A list's path ends in brackets.
func (o observed) walk(subject, path string, value any) {
	kind := "text"
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			o.walk(subject, strings.TrimPrefix(path+"."+key, "."), inner)
		}
		return
	case []any:
		for _, inner := range value {
			o.walk(subject, path+"[]", inner)
		}
		return
	case float64:
		kind = "integer"
	case bool:
		kind = "boolean"
	}
	o.types.add(path, kind)
	o.subjects.add(path, subject)
}
