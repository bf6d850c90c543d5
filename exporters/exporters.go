// Package exporters writes events out: as OCSF for machines, and as short
// lines for people.
package exporters

import "github.com/palisade-sandbox/palisade/api"

//go:generate go run ./internal/reference ..

// Exporter writes events somewhere. Those of this package are safe for
// concurrent use, and change no event.
type Exporter interface {
	// Export takes an event, and may hold its output back until Flush.
	Export(*api.Event) error
	// Flush writes what was held back.
	Flush() error
}
