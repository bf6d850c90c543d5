// Package elastic sends events to the bulk API of Elasticsearch or OpenSearch.
package elastic

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

// faultsOfAnIndex are in errors that have status 400 too, although no event is to blame.
var faultsOfAnIndex = regexp.MustCompile(`^(index_closed|invalid_index_name|validation|index_creation)_exception|` +
	`^illegal_argument_exception: (no write index|pipeline with id|Limit of total fields)|data stream timestamp field`)

type sender struct {
	*transport.HTTP
	index string
}

// Open returns a sender. It makes no connection yet.
func Open(sink config.Sink) (transport.Sender, error) {
	client, err := transport.NewHTTP(sink, "ApiKey", "application/x-ndjson")
	if err != nil {
		return nil, err
	}
	client.URL.Path = strings.TrimSuffix(client.URL.Path, "/_bulk") + "/_bulk"
	client.URL.RawQuery = "filter_path=items.*.status,items.*.error.type,items.*.error.reason"
	return &sender{client, cmp.Or(sink.Index, "palisade-{date}")}, nil
}

type item struct {
	Status int
	Error  struct{ Type, Reason string }
}

func (s *sender) Send(ctx context.Context, batch []*transport.Message) error {
	var body []byte
	for _, m := range batch {
		// The event's own date leads a repeat to the index that has its ID. Both names are plain ASCII.
		index := strings.ReplaceAll(s.index, "{date}", time.Unix(0, m.Event.TimeUnixNano).UTC().Format("2006.01.02"))
		body = fmt.Appendf(body, `{"create":{"_index":%q,"_id":%q}}`+"\n%s\n", index, m.Event.Uid, m.Line)
	}
	answer, err := s.Post(ctx, s.URL.String(), body)
	if err != nil {
		return err
	}
	var r struct{ Items []struct{ Create item } }
	if answer.Status != http.StatusOK || json.Unmarshal(answer.Body, &r) != nil || len(r.Items) != len(batch) {
		return answer.Failure()
	}
	for i, m := range batch {
		result := r.Items[i].Create
		if m.Accepted = result.Status/100 == 2 || result.Status == http.StatusConflict; m.Accepted {
			continue
		}
		cause := fmt.Errorf("the receiver answered %d for an event: %s", result.Status, transport.Quote(result.String()))
		if result.isFinal() {
			m.Rejected = cause.Error()
		} else {
			err = cause
		}
	}
	return err
}

func (i item) String() string { return i.Error.Type + ": " + i.Error.Reason }

func (i item) isFinal() bool {
	return i.Status == http.StatusRequestEntityTooLarge || i.Status == http.StatusBadRequest && !faultsOfAnIndex.MatchString(i.String())
}
