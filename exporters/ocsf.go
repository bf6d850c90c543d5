package exporters

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// batchBytes is how much output gathers before it is written.
const batchBytes = 64 << 10

// ocsf is the exporter that NewOCSF returns.
type ocsf struct {
	w      io.Writer
	device string // the host, as an OCSF attribute

	mu sync.Mutex // guards what follows
	line
	sandboxes map[*api.Sandbox]*sandboxParts
	// ancestryCut is set while encoding an event, if an ancestor's command line was cut.
	ancestryCut bool
	err         error
}

// NewOCSF returns an exporter that writes each event to w as one line of OCSF
// 1.8.0 JSON. Lines are written in batches, and never split across writes.
// Once a write has failed, every call returns that error.
//
// What comes from an event's Sandbox is encoded once and reused, so a Sandbox
// must be replaced, not changed.
func NewOCSF(w io.Writer) Exporter { return newOCSF(w) }

// Encoder makes the same lines in memory. It is for one goroutine at a time.
type Encoder struct{ ocsf *ocsf }

// NewEncoder returns an Encoder.
func NewEncoder() Encoder { return Encoder{newOCSF(nil)} }

// Append adds the line of an event, which must have a body, with its newline.
func (e Encoder) Append(lines []byte, event *api.Event) []byte {
	e.ocsf.buf = lines
	e.ocsf.encode(event)
	lines, e.ocsf.buf = e.ocsf.buf, nil
	return lines
}

func newOCSF(w io.Writer) *ocsf {
	hostname, err := os.Hostname()
	if err != nil || hostname == "" {
		hostname = "unknown"
	}
	var device line
	device.text(`,"device":{"type_id":1,"hostname":`, hostname)
	device.raw(`}`)
	return &ocsf{w: w, device: string(device.buf), sandboxes: map[*api.Sandbox]*sandboxParts{}}
}

func (o *ocsf) Export(event *api.Event) error {
	if event.GetBody() == nil {
		return errors.New("encode an event as OCSF: it has no body")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	o.encode(event)
	if len(o.buf) < batchBytes {
		return nil
	}
	return o.flush()
}

func (o *ocsf) Flush() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.flush()
}

func (o *ocsf) flush() error {
	if len(o.buf) > 0 {
		if _, err := o.w.Write(o.buf); err != nil {
			o.err = fmt.Errorf("write events: %w", err)
		}
		o.buf = o.buf[:0]
	}
	return o.err
}

func (o *ocsf) encode(event *api.Event) {
	sandbox := o.partsOf(event)
	o.ancestryCut = false

	o.int(`{"time":`, event.TimeUnixNano/int64(time.Millisecond))
	class, activity := classify(event)
	o.int(`,"category_uid":`, class.uid/1000)
	o.int(`,"class_uid":`, class.uid)
	o.word(`,"class_name":`, class.name)
	o.int(`,"activity_id":`, activity.id)
	o.word(`,"activity_name":`, activity.name)
	o.int(`,"type_uid":`, class.uid*100+activity.id)
	o.int(`,"severity_id":`, Severity(event))
	if event.Count > 1 {
		o.uint(`,"count":`, event.Count)
	}
	o.verdict(event)
	o.body(event)
	o.actor(event, sandbox)
	o.raw(sandbox.policy)
	o.raw(o.device)
	o.metadata(event, sandbox)
	o.unmapped(event, sandbox)
	o.raw("}\n")
}

func (o *ocsf) verdict(event *api.Event) {
	verdict := event.Verdict
	if verdict == nil {
		return
	}
	switch outcomeOf(verdict) {
	case allowed:
		o.raw(`,"action_id":1,"action":"Allowed","disposition_id":1,"disposition":"Allowed"`)
	case denied, killed:
		o.raw(`,"action_id":2,"action":"Denied","disposition_id":2,"disposition":"Blocked"`)
	case audited:
		o.raw(`,"action_id":3,"action":"Observed","disposition_id":15,"disposition":"Detected"`)
	}
	o.word(`,"status_detail":`, reasons.of(verdict.Reason))
}

func (o *ocsf) metadata(event *api.Event, sandbox *sandboxParts) {
	subject, what := Code(event)
	o.raw(`,"metadata":{"event_code":"`)
	o.raw(subject)
	o.raw(".")
	o.raw(what)
	o.text(`","uid":`, event.Uid)
	if event.Sequence != 0 {
		o.uint(`,"sequence":`, event.Sequence)
	}
	if event.Truncated {
		o.raw(`,"is_truncated":true`)
	}
	o.raw(sandbox.metadata)
	o.raw(`,"version":"1.8.0","profiles":["host","security_control"],"product":{"name":"Palisade","vendor_name":"Palisade"}}`)
}

func (o *ocsf) unmapped(event *api.Event, sandbox *sandboxParts) {
	o.word(`,"unmapped":{"source":`, sources.of(event.Source))
	o.raw(sandbox.unmapped)
	if verdict := event.Verdict; verdict != nil {
		o.text(`,"rule":`, verdict.Rule)
		if outcomeOf(verdict) == audited {
			o.word(`,"audited_action":`, actions.of(verdict.Action))
		}
	}
	if o.ancestryCut {
		o.raw(`,"ancestry_truncated":true`)
	}
	o.unmappedBody(event)
	o.raw(`}`)
}
