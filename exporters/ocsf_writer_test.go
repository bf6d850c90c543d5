package exporters_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/jsontext"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func export(t testing.TB, exporter exporters.Exporter, events ...*api.Event) {
	t.Helper()
	for _, event := range events {
		if err := exporter.Export(event); err != nil {
			t.Fatal(err)
		}
	}
	if err := exporter.Flush(); err != nil {
		t.Fatal(err)
	}
}

func TestWritesAreWholeLinesOfTheRightSandbox(t *testing.T) {
	var got, want []string
	var events []*api.Event
	for i := range 300 {
		event := sample.Judged(sample.Read("/a"), nil)
		event.Sandbox = &api.Sandbox{Id: fmt.Sprint(i)}
		events, want = append(events, event), append(want, event.Sandbox.Id)
	}
	writes := 0
	export(t, exporters.NewOCSF(writerFunc(func(p []byte) (int, error) {
		writes++
		for _, e := range ocsftest.Read(t, p) {
			got = append(got, e.Unmapped.Sandbox.ID)
		}
		return len(p), nil
	})), events...)
	equal(t, "sandboxes", got, want)
	if writes < 2 || writes > 30 {
		t.Errorf("300 events took %d writes", writes)
	}
}

func TestFailuresAreReported(t *testing.T) {
	full := writerFunc(func([]byte) (int, error) { return 0, syscall.ENOSPC })
	event := sample.Judged(sample.Read("/a"), sample.Deny())
	ocsf := exporters.NewOCSF(full)
	if ocsf.Export(&api.Event{}) == nil {
		t.Error("an event without a body was accepted")
	}
	for i, err := range []error{errors.Join(ocsf.Export(event), ocsf.Flush()), ocsf.Export(event), ocsf.Flush(), exporters.NewText(full).Export(event)} {
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("call %d returned %v", i, err)
		}
	}
}

func TestEncodingDoesNotAllocate(t *testing.T) {
	exporter := exporters.NewOCSF(io.Discard)
	for _, event := range append(sample.All(), sample.Judged(sample.Read("/\xff\u202e"), sample.Deny())) {
		if event.GetStarted() != nil || event.GetEnded() != nil {
			continue // a sandbox has one of each
		}
		if n := testing.AllocsPerRun(5, func() { export(t, exporter, event) }); n != 0 {
			t.Fatalf("%v allocations for %v", n, event)
		}
	}
}

func printable(line string) bool {
	return !strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) })
}

func FuzzEvent(f *testing.F) {
	for i, event := range sample.All() {
		if wire, err := proto.Marshal(event); err != nil {
			f.Fatal(err)
		} else if i%7 == 3 {
			f.Add(wire, []byte("/a\xff\\x41\"\n\x1b[2J\u202e"))
		}
	}
	f.Fuzz(func(t *testing.T, wire, text []byte) {
		event := new(api.Event)
		if proto.Unmarshal(wire, event) != nil || event.Body == nil {
			event = sample.Judged(sample.Exec(), sample.Deny())
		}
		event.Sandbox = &api.Sandbox{Labels: map[string]string{"tenant": string(text)}}
		if file := event.GetFile(); file != nil {
			file.Path = text
		} else if exec := event.GetExec(); exec != nil {
			exec.Path, exec.Argv = text, [][]byte{text}
		}

		e := ocsftest.Check(t, event)
		values := []string{e.Metadata.TenantUID}
		if event.GetFile() != nil {
			values = append(values, e.File.Path)
		} else if event.GetExec() != nil {
			values = append(values, e.Unmapped.Argv[0])
		}
		for _, value := range values {
			if !bytes.Equal(jsontext.Recover(value), text) {
				t.Fatalf("%q was written as %q", text, value)
			}
		}

		var out strings.Builder
		if err := exporters.NewText(&out).Export(event); err != nil {
			t.Fatal(err)
		}
		if short := strings.TrimSuffix(out.String(), "\n"); !printable(e.Line) || !printable(short) || short != strings.ToValidUTF8(short, "") {
			t.Fatalf("not safe to print: %q, %q", e.Line, short)
		}
	})
}

func BenchmarkOCSFFileEvent(b *testing.B) {
	exporter, event := exporters.NewOCSF(io.Discard), sample.Judged(sample.Read("/home/dev/.ssh/id_ed25519"), sample.Deny())
	b.ReportAllocs()
	for b.Loop() {
		if err := exporter.Export(event); err != nil {
			b.Fatal(err)
		}
	}
}
