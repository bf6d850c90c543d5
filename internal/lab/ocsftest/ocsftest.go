// Package ocsftest validates Palisade's OCSF output with ocsf-toolkit, and
// decodes it for tests to look at.
package ocsftest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/ocsf/ocsf-toolkit/jsonio"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
)

// Read decodes JSON lines. It ends the test at a line that draws an error or a
// warning from the validator, or that lacks its newline.
func Read(t testing.TB, jsonl []byte) []Event {
	t.Helper()
	var events []Event
	for line := range bytes.Lines(jsonl) {
		event, err := Parse(line)
		if err != nil {
			t.Fatalf("OCSF line %d: %v\n%q", len(events)+1, err, line)
		}
		events = append(events, event)
	}
	return events
}

// Check encodes an event as OCSF, and returns what Read makes of that.
func Check(t testing.TB, event *api.Event) Event {
	t.Helper()
	var out bytes.Buffer
	exporter := exporters.NewOCSF(&out)
	if err := errors.Join(exporter.Export(event), exporter.Flush()); err != nil {
		t.Fatalf("export %v: %v", event, err)
	}
	events := Read(t, out.Bytes())
	if len(events) != 1 {
		t.Fatalf("one event gave %d lines:\n%q", len(events), out.Bytes())
	}
	return events[0]
}

// Parse validates and decodes one line, with its newline.
func Parse(line []byte) (Event, error) {
	if !bytes.HasSuffix(line, []byte("\n")) || !utf8.Valid(line) {
		return Event{}, errors.New("not a whole line of UTF-8")
	}
	pipeline, err := validator()
	if err != nil {
		return Event{}, err
	}
	object, err := jsonio.DecodeObject(bytes.NewReader(line))
	if err != nil {
		return Event{}, fmt.Errorf("decode: %w", err)
	}
	result, err := pipeline.ProcessEvent(object)
	if err != nil {
		return Event{}, fmt.Errorf("validate: %w", err)
	}
	for _, issue := range slices.Concat(result.Validation.Errors, result.Validation.Warnings) {
		err = errors.Join(err, fmt.Errorf("%s: %s", issue.Code, issue.Message))
	}
	if err != nil {
		return Event{}, err
	}
	event := Event{Line: string(bytes.TrimSuffix(line, []byte("\n")))}
	if err := json.Unmarshal(line, &event); err != nil {
		return Event{}, fmt.Errorf("decode: %w", err)
	}
	return event, nil
}
