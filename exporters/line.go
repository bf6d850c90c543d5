package exporters

import (
	"math"
	"strconv"

	"github.com/palisade-sandbox/palisade/exporters/internal/jsontext"
)

// line builds JSON by appending. Each method first writes lead as it is, which
// is how callers supply keys and punctuation.
type line struct{ buf []byte }

func (l *line) raw(lead string) { l.buf = append(l.buf, lead...) }

func (l *line) bytes(lead string, value []byte) {
	l.buf = jsontext.Quote(append(l.buf, lead...), value)
}

func (l *line) text(lead, value string) { l.bytes(lead, []byte(value)) }

// optional writes nothing for an empty value.
func (l *line) optional(lead string, value []byte) {
	if len(value) > 0 {
		l.bytes(lead, value)
	}
}

// word writes a string of our own, which needs no escaping.
func (l *line) word(lead, value string) {
	l.buf = append(append(append(append(l.buf, lead...), '"'), value...), '"')
}

func (l *line) int(lead string, value int64) {
	l.buf = strconv.AppendInt(append(l.buf, lead...), value, 10)
}

// uint saturates, as OCSF's numbers are signed.
func (l *line) uint(lead string, value uint64) { l.int(lead, int64(min(value, math.MaxInt64))) }

// comma separates the element at index from the one before it.
func comma(index int) string {
	if index == 0 {
		return ""
	}
	return ","
}
