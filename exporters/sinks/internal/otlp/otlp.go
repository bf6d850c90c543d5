// Package otlp sends events as OTLP logs, in protobuf over HTTP.
package otlp

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	logs "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

const contentType = "application/x-protobuf"

// severities are by OCSF's.
var severities = [...]logs.SeverityNumber{
	1: logs.SeverityNumber_SEVERITY_NUMBER_INFO, 2: logs.SeverityNumber_SEVERITY_NUMBER_INFO2, 3: logs.SeverityNumber_SEVERITY_NUMBER_WARN,
	4: logs.SeverityNumber_SEVERITY_NUMBER_ERROR, 5: logs.SeverityNumber_SEVERITY_NUMBER_FATAL,
}

type sender struct {
	*transport.HTTP
	host *resource.Resource
}

// Open returns a sender. It makes no connection yet.
func Open(sink config.Sink) (transport.Sender, error) {
	client, err := transport.NewHTTP(sink, "Bearer", contentType)
	if err != nil {
		return nil, err
	}
	if client.URL.Path == "" {
		client.URL.Path = "/v1/logs"
	}
	attributes := []*common.KeyValue{{Key: "service.name", Value: text("palisade")}, {Key: "host.name", Value: text(transport.Hostname())}}
	return &sender{client, &resource.Resource{Attributes: attributes}}, nil
}

func text(value string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "?")}}
}

func (s *sender) encode(batch []*transport.Message) ([]byte, error) {
	scope := &logs.ScopeLogs{Scope: &common.InstrumentationScope{Name: "palisade"}}
	for _, m := range batch {
		subject, what := exporters.Code(m.Event)
		scope.LogRecords = append(scope.LogRecords, &logs.LogRecord{
			TimeUnixNano: uint64(m.Event.TimeUnixNano), ObservedTimeUnixNano: uint64(m.Event.TimeUnixNano),
			SeverityNumber: severities[exporters.Severity(m.Event)], EventName: subject + "." + what,
			Body: text(string(m.Line)), Attributes: []*common.KeyValue{{Key: "log.record.uid", Value: text(m.Event.Uid)}},
		})
	}
	return proto.Marshal(&collector.ExportLogsServiceRequest{ResourceLogs: []*logs.ResourceLogs{{Resource: s.host, ScopeLogs: []*logs.ScopeLogs{scope}}}})
}

func (s *sender) Send(ctx context.Context, batch []*transport.Message) error {
	body, err := s.encode(batch)
	if err != nil {
		return err
	}
	answer, err := s.Post(ctx, s.URL.String(), body)
	switch {
	case err != nil:
		return err
	case answer.Status/100 == 2:
		return success(answer)
	case !isFinal(answer.Status):
		return answer.Failure()
	}
	transport.Reject(batch, answer.Failure().Error())
	return nil
}

// isFinal reports whether a status forbids sending the same events again.
func isFinal(status int) bool {
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return false
	// These are about the request's size, the address or the credentials. The events can wait for an operator.
	case http.StatusRequestEntityTooLarge, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusUnsupportedMediaType:
		return false
	}
	return status >= http.StatusBadRequest
}

func success(answer transport.Answer) error {
	kind := answer.Header.Get("Content-Type")
	if strings.HasPrefix(kind, "text/html") {
		return fmt.Errorf("the receiver answered with a page, and so doesn't speak OTLP: %s", transport.Quote(answer.Body))
	}
	var response collector.ExportLogsServiceResponse
	if !strings.HasPrefix(kind, contentType) || proto.Unmarshal(answer.Body, &response) != nil {
		return nil //nolint:nilerr // the status says that it has them
	}
	if partial := response.GetPartialSuccess(); partial.GetRejectedLogRecords() > 0 {
		return &transport.Partial{Rejected: uint64(partial.RejectedLogRecords), Reason: "the receiver took part of a batch: " + transport.Quote(partial.ErrorMessage)}
	}
	return nil
}
