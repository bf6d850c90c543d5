package exporters

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// In each window a line is shown once, and only so many lines are shown.
const (
	textWindow     = 5 * time.Second
	linesPerWindow = 20
	// urgentLines more are kept for kills, changes and findings, so that denials can't hide them.
	urgentLines = 10
)

// TextOption changes how NewText writes.
type TextOption func(*text)

// WithCRLF ends lines with CR LF, as a terminal in raw mode needs.
func WithCRLF() TextOption { return func(t *text) { t.newline = "\r\n" } }

// WithAll writes every event, with no limit and no folding. Each line starts
// with the time, in UTC, and the sandbox's ID, or "-" for the agent's own.
func WithAll() TextOption { return func(t *text) { t.all = true } }

// text is the exporter that NewText returns.
type text struct {
	w       io.Writer
	newline string
	all     bool
	now     func() time.Time

	mu     sync.Mutex // guards what follows
	opened time.Time  // when the window began
	summed time.Time  // when Flush last wrote counts
	shown  []shownLine
	hidden uint64 // events for which the window had no room
}

type shownLine struct {
	text    string
	repeats uint64 // not yet reported
}

// NewText returns an exporter that writes denials, kills, audited actions,
// changes and findings to w at once, as short lines that are safe to show on a
// terminal.
//
// Repeats, and lines past 20 in five seconds, are only counted. The counts are
// written when the five seconds are over or a sandbox ends, and by Flush, though
// by that no more than once a second.
func NewText(w io.Writer, options ...TextOption) Exporter {
	t := &text{w: w, newline: "\n", now: time.Now}
	for _, option := range options {
		option(t)
	}
	return t
}

func (t *text) Export(event *api.Event) error {
	if t.all {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.put(logLine(event))
	}
	message := describe(event)
	if message == "" && event.GetEnded() == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()

	var lines []string
	if now := t.now(); message == "" || now.Sub(t.opened) >= textWindow {
		lines = t.counts()
		t.opened, t.shown = now, t.shown[:0]
	}
	if message != "" && t.admit(message, event) {
		lines = append(lines, message)
	}
	return t.write(lines)
}

func (t *text) Flush() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	if now.Sub(t.summed) < time.Second {
		return nil
	}
	lines := t.counts()
	if len(lines) > 0 {
		t.summed = now
	}
	return t.write(lines)
}

// admit counts an event, and reports whether its message is to be shown.
func (t *text) admit(message string, event *api.Event) bool {
	times := max(event.Count, 1)
	for i := range t.shown {
		if t.shown[i].text == message {
			t.shown[i].repeats += times
			return false
		}
	}
	room := linesPerWindow
	if event.GetFinding() != nil || event.GetChange() != nil || outcomeOf(event.Verdict) == killed {
		room += urgentLines
	}
	if len(t.shown) >= room {
		t.hidden += times
		return false
	}
	t.shown = append(t.shown, shownLine{text: message, repeats: times - 1})
	return true
}

// counts returns lines for what has only been counted, and starts again at zero.
func (t *text) counts() []string {
	var lines []string
	for i := range t.shown {
		if shown := &t.shown[i]; shown.repeats > 0 {
			lines = append(lines, fmt.Sprintf("%s [%d more]", shown.text, shown.repeats))
			shown.repeats = 0
		}
	}
	if t.hidden > 0 {
		lines = append(lines, fmt.Sprintf("%d more not shown; --events FILE records every one", t.hidden))
		t.hidden = 0
	}
	return lines
}

func (t *text) write(lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	const prefix = "palisade: "
	return t.put(prefix + strings.Join(lines, t.newline+prefix))
}

func (t *text) put(line string) error {
	if _, err := io.WriteString(t.w, line+t.newline); err != nil {
		return fmt.Errorf("write events: %w", err)
	}
	return nil
}
