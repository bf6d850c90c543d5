package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/splunkhecreceiver"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

// settings is a part of the collector's configuration.
type settings = map[string]any

func server() settings {
	return settings{
		"endpoint": fmt.Sprint("127.0.0.1:", *port),
		"tls":      settings{"cert_file": *certificates + "/server.pem", "key_file": *certificates + "/server.key", "client_ca_file": *certificates + "/ca.pem"},
	}
}

func startOTLP() error {
	return start(otlpreceiver.NewFactory(), settings{"protocols": settings{"http": server()}})
}

func startSplunk() error { return start(splunkhecreceiver.NewFactory(), server()) }

func start(factory receiver.Factory, given settings) error {
	config := factory.CreateDefaultConfig()
	if err := confmap.NewFromStringMap(given).Unmarshal(config); err != nil {
		return err
	}
	printer, err := consumer.NewLogs(printLogs)
	if err != nil {
		return err
	}
	r, err := factory.CreateLogs(context.Background(), receivertest.NewNopSettings(factory.Type()), config, printer)
	if err != nil {
		return err
	}
	return r.Start(context.Background(), componenttest.NewNopHost())
}

// record is what is printed. A body that isn't text is given as JSON.
type record struct {
	Body, Name, Resource string
	UnixNano             uint64
}

var printing sync.Mutex

func printLogs(_ context.Context, logs plog.Logs) error {
	printing.Lock()
	defer printing.Unlock()
	out := json.NewEncoder(os.Stdout)
	for _, resource := range logs.ResourceLogs().All() {
		attributes := fmt.Sprint(resource.Resource().Attributes().AsRaw())
		for _, scope := range resource.ScopeLogs().All() {
			for _, r := range scope.LogRecords().All() {
				if err := out.Encode(record{r.Body().AsString(), r.EventName(), attributes, uint64(r.Timestamp())}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
