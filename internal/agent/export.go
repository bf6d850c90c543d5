package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/spool"
)

const (
	exportRetry = time.Second
	// exportPatience is how long the last events get to go out when the agent stops.
	exportPatience = 5 * time.Second
)

// export copies the spool to a file as OCSF lines. It keeps its place across
// restarts, so each event is written at least once.
type export struct {
	agent *Agent
	out   *os.File // nil if there is nothing to do
	place *os.File // holds cursor
	// cursor follows the last event that was written.
	cursor uint64
	// torn is set if out may end in the middle of a line.
	torn bool
}

// cursorFormat has a fixed length, so that rewriting it needs no more room on the disk.
const cursorFormat = "1 %020d\n"

func (a *Agent) openExport(name string, stdout *os.File) (_ *export, err error) {
	e := &export{agent: a, out: stdout, cursor: a.firstCursor}
	switch name {
	case "":
		return &export{}, nil
	case "-":
	default:
		// Opening for reading too keeps a FIFO that has no reader yet from holding up the agent.
		if e.out, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return nil, fmt.Errorf("open the events file: %w", err)
		}
		a.closers = append(a.closers, e.out)
		if info, err := e.out.Stat(); err == nil && info.Mode().IsRegular() {
			last := []byte{'\n'}
			_, _ = e.out.ReadAt(last, info.Size()-1) // an empty file has none
			e.torn = last[0] != '\n'
			if err := a.enforcer.Protect(name); err != nil {
				return nil, err
			}
		}
	}
	if e.place, err = os.OpenFile(filepath.Join(a.options.StateDir, cursorName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	a.closers = append(a.closers, e.place)
	// The file is empty if it is new.
	var stored uint64
	if _, err := fmt.Fscanf(e.place, "1 %d\n", &stored); err == nil {
		e.cursor = min(stored, e.cursor)
	} else if info, _ := e.place.Stat(); info == nil || info.Size() > 0 {
		return nil, fmt.Errorf("%s is damaged or of another version: %w; remove it to export from now on", e.place.Name(), err)
	}
	e.keepPlace()
	return e, nil
}

// keepPlace ignores a failure, whose only effect is that events are written again.
func (e *export) keepPlace() { _, _ = e.place.WriteAt(fmt.Appendf(nil, cursorFormat, e.cursor), 0) }

// run follows the spool until ctx ends, and then writes what is left.
func (e *export) run(ctx context.Context) {
	if e.out == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			err := e.copy(ctx, true)
			if ctx.Err() != nil {
				break
			}
			e.agent.complain("export", fmt.Errorf("the events file can't be written, so events wait in the spool: %w", err))
			sleep(ctx, exportRetry)
		}
		_ = e.copy(context.WithoutCancel(ctx), false) // the next agent writes the rest
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(exportPatience):
	}
}

func (e *export) copy(ctx context.Context, follow bool) error {
	reader := e.agent.spool.Read(e.cursor, spool.Filter{})
	defer reader.Close()
	var lines bytes.Buffer
	encoder := exporters.NewOCSF(&lines)
	for {
		batch, err := reader.Next(ctx, follow)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, event := range batch.GetEvents() {
			err = errors.Join(err, encoder.Export(event))
		}
		if err := errors.Join(err, encoder.Flush()); err != nil {
			return err
		}
		if err := e.write(lines.Bytes()); err != nil {
			return err
		}
		lines.Reset()
		e.cursor = batch.GetCursor()
		e.keepPlace()
		e.agent.complain("export", nil)
		if skipped := batch.GetSkipped(); skipped > 0 {
			e.agent.own.Lost(skipped, "the spool discarded them before they reached the events file")
		}
	}
}

func (e *export) write(lines []byte) error {
	if e.torn {
		lines = append([]byte{'\n'}, lines...)
	}
	written, err := e.out.Write(lines)
	if written > 0 {
		e.torn = lines[written-1] != '\n'
	}
	return err
}
