package spool

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

// typicalEvents returns a denial from each of 100 sandboxes.
func typicalEvents() []*api.Event {
	events := make([]*api.Event, 100)
	for i := range events {
		events[i] = padded(denial(fmt.Sprint("sandbox-", i), i), 40)
		events[i].Process = &api.Process{
			ExecId: 1 << 40, Pid: 4242, ParentPid: 1, Uid: 1000, Gid: 1000, Name: []byte("python3"), User: "agent",
			Path: []byte("/usr/bin/python3.13"), Argv: [][]byte{[]byte("python3"), []byte("setup.py"), []byte("install")}, Cwd: []byte("/work"),
		}
	}
	return events
}

func BenchmarkAppend(b *testing.B) {
	for _, test := range []struct {
		name    string
		batch   int
		options Options
	}{
		{"flush each", 1, Options{}},
		{"flush 256", 256, Options{}},
		{"evicting", 256, Options{MaxBytes: 32 << 20}},
	} {
		b.Run(test.name, func(b *testing.B) {
			s, events := open(b, b.TempDir(), test.options), typicalEvents()
			b.ReportAllocs()
			for n := 1; b.Loop(); n++ {
				if s.Append(events[n%len(events)]); n%test.batch == 0 {
					must(b, s.Flush())
				}
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "process-MiB")
		})
	}
}

func BenchmarkIdleFlush(b *testing.B) {
	s := open(b, b.TempDir(), Options{})
	for b.Loop() {
		if err := s.Flush(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	const stored = 100_000
	s, events := open(b, b.TempDir(), Options{}), typicalEvents()
	for n := range stored {
		s.Append(events[n%len(events)])
	}
	must(b, s.Flush())
	for name, filter := range map[string]Filter{"all": {}, "one of 100": {Instance: "sandbox-7"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				r := s.Read(0, filter)
				var err error
				for err == nil {
					_, err = r.Next(b.Context(), false)
				}
				if r.Close(); !errors.Is(err, io.EOF) {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*stored), "ns/stored-event")
			b.ReportMetric(float64(s.segments[0].size)/float64(between(0, s.segments[1].base)), "disk-B/event")
		})
	}
}
