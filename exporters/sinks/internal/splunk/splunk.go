// Package splunk sends events to Splunk's HTTP Event Collector.
package splunk

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

const (
	// ackPatience is how long Splunk gets to index a batch, before that is sent again.
	ackPatience = 2 * time.Minute
	firstPoll   = 50 * time.Millisecond
	lastPoll    = 2 * time.Second
)

// faultsOfAnEvent are the collector's codes for bad data, a missing or blank event, and bad fields.
// The other codes are about the token, the index or the server.
var faultsOfAnEvent = []int{6, 12, 13, 15}

type sender struct {
	*transport.HTTP
	// envelope is what all events' envelopes start with.
	envelope []byte
}

// Open returns a sender. It makes no connection yet.
func Open(sink config.Sink) (transport.Sender, error) {
	client, err := transport.NewHTTP(sink, "Splunk", "application/json")
	if err != nil {
		return nil, err
	}
	if client.URL.Path == "" {
		client.URL.Path = "/services/collector/event"
	}
	// A token that has acknowledgements needs a channel, and any other ignores it.
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	client.Header.Set("X-Splunk-Request-Channel", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	fields := map[string]string{"host": transport.Hostname(), "source": "palisade", "sourcetype": "palisade:ocsf"}
	if sink.Index != "" {
		fields["index"] = sink.Index
	}
	envelope, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return &sender{client, envelope[:len(envelope)-len("}")]}, nil
}

type reply struct {
	Code    *int
	Text    string
	Invalid *int    `json:"invalid-event-number"`
	AckID   *uint64 `json:"ackId"`
}

func (s *sender) Send(ctx context.Context, batch []*transport.Message) error {
	var body []byte
	for _, m := range batch {
		milliseconds := max(m.Event.TimeUnixNano/int64(time.Millisecond), 0)
		body = fmt.Appendf(body, `%s,"time":%d.%03d,"event":%s}`+"\n", s.envelope, milliseconds/1000, milliseconds%1000, m.Line)
	}
	answer, err := s.Post(ctx, s.URL.String(), body)
	if err != nil {
		return err
	}
	var r reply
	switch {
	case json.Unmarshal(answer.Body, &r) != nil || r.Code == nil:
	case answer.Status == http.StatusOK && r.AckID != nil:
		return s.awaitIndexing(ctx, *r.AckID)
	case answer.Status == http.StatusOK:
		return nil
	case answer.Status != http.StatusBadRequest || !slices.Contains(faultsOfAnEvent, *r.Code):
	case r.Invalid != nil && *r.Invalid >= 0 && *r.Invalid < len(batch):
		// Splunk keeps the events before that one, but other collectors don't, and none acknowledges them.
		batch[*r.Invalid].Rejected = "the receiver answered " + transport.Quote(r.Text)
		return transport.ErrResend
	default:
		return fmt.Errorf("%w: %s", transport.ErrSplit, transport.Quote(r.Text))
	}
	return answer.Failure()
}

func (s *sender) awaitIndexing(ctx context.Context, id uint64) error {
	ctx, cancel := context.WithTimeoutCause(ctx, ackPatience, errors.New("the receiver accepted a batch, and has not said that it is indexed"))
	defer cancel()
	address := *s.URL
	if path.Base(address.Path) == "event" {
		address.Path = path.Dir(address.Path)
	}
	address.Path += "/ack"
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		answer, err := s.Post(ctx, address.String(), fmt.Appendf(nil, `{"acks":[%d]}`, id))
		if err != nil {
			return err
		}
		var r struct{ Acks map[string]bool }
		if answer.Status != http.StatusOK || json.Unmarshal(answer.Body, &r) != nil {
			return fmt.Errorf("ask whether a batch is indexed: the receiver answered %d: %s", answer.Status, transport.Quote(answer.Body))
		} else if r.Acks[strconv.FormatUint(id, 10)] {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
