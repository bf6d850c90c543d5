// Package kafka produces events to a Kafka topic.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

// framing is room for a record's key and header, and for its batch's own fields.
const framing = 4 << 10

type sender struct {
	client *kgo.Client
	host   string
}

// Open returns a sender. It makes no connection yet.
func Open(sink config.Sink) (transport.Sender, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(sink.Brokers...), kgo.ClientID("palisade"), kgo.DefaultProduceTopic(sink.Topic), kgo.DisableClientMetrics(),
		kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(int32(max(sink.MaxEventBytes, sink.BatchBytes) + framing)),
		// The sink has retries of its own, and says why it needs them.
		kgo.RecordRetries(2), kgo.UnknownTopicRetries(1), kgo.MetadataMinAge(250 * time.Millisecond), kgo.AllowAutoTopicCreation(),
	}
	if sink.TLS != nil {
		tls, err := transport.TLS(sink.TLS)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(tls))
	}
	if sink.Username != "" {
		if _, err := transport.Secret(sink.PasswordFile); err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(login(sink)))
	}
	client, err := kgo.NewClient(options...)
	return &sender{client, transport.Hostname()}, err
}

func login(sink config.Sink) sasl.Mechanism {
	hashed := func(context.Context) (scram.Auth, error) {
		password, err := transport.Secret(sink.PasswordFile)
		return scram.Auth{User: sink.Username, Pass: password}, err
	}
	switch sink.SASL {
	case "scram-sha-256":
		return scram.Sha256(hashed)
	case "plain":
		return plain.Plain(func(ctx context.Context) (plain.Auth, error) {
			auth, err := hashed(ctx)
			return plain.Auth{User: auth.User, Pass: auth.Pass}, err
		})
	}
	return scram.Sha512(hashed)
}

func (s *sender) Send(ctx context.Context, batch []*transport.Message) error {
	ctx, cancel := context.WithTimeout(ctx, transport.Timeout)
	defer cancel()
	// An idempotent producer gives up a record that is in flight only when it is closed.
	defer context.AfterFunc(ctx, s.client.Close)()
	messages := make(map[*kgo.Record]*transport.Message, len(batch))
	records := make([]*kgo.Record, len(batch))
	for i, m := range batch {
		// The key keeps a sandbox's events in order. The time is the broker's concern, as it may refuse an old one.
		records[i] = &kgo.Record{
			Key: []byte(cmp.Or(m.Event.GetSandbox().GetId(), s.host)), Value: m.Line,
			Headers: []kgo.RecordHeader{{Key: "uid", Value: []byte(m.Event.Uid)}},
		}
		messages[records[i]] = m
	}
	var failure, refusal error
	for _, result := range s.client.ProduceSync(ctx, records...) {
		switch err := result.Err; {
		case err == nil:
			messages[result.Record].Accepted = true
		case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge), errors.Is(err, kerr.InvalidRecord):
			refusal = fmt.Errorf("%w: %w", transport.ErrSplit, err)
		case ctx.Err() != nil:
			failure = fmt.Errorf("no broker took the events in time: %w", err)
		default:
			failure = err
		}
	}
	return cmp.Or(failure, refusal)
}

func (s *sender) Close() error {
	s.client.Close()
	return nil
}
