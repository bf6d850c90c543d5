package child

import (
	"strconv"
	"strings"
	"sync"
)

const (
	tailBytes = 16 << 10
	tailLines = 40
)

// tail keeps the last tailBytes written to it.
type tail struct {
	mu    sync.Mutex
	last  []byte
	total int
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total += len(p)
	t.last = append(t.last, p...)
	t.last = t.last[max(0, len(t.last)-tailBytes):]
	return len(p), nil
}

func (t *tail) get() (last string, total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.last), t.total
}

// quoteLines escapes and indents the last lines of text.
func quoteLines(text string) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	var quoted strings.Builder
	for _, line := range lines[max(0, len(lines)-tailLines):] {
		quoted.WriteString("\n  | " + Escape(line))
	}
	return quoted.String()
}

// Escape makes a sandbox's text safe to print on one line.
func Escape(text string) string {
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
