package jsontext

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

var examples = map[string]string{
	"":                   `""`,
	"/usr/bin/é 世":       `"/usr/bin/é 世"`,
	`printf "a\n"`:       `"printf \"a\\n\""`,
	"\xff":               `"\\xff"`,
	`\xff`:               `"\\x5cxff"`,
	"\\\xff":             `"\\\\xff"`,
	`\xg0`:               `"\\xg0"`,
	"\x00\n\x1b[2J\x7f":  `"\u0000\n\u001b[2J\u007f"`,
	"\u009b\u202e\u2028": `"\u009b\u202e\u2028"`,
	"\U000e0041":         `"\udb40\udc41"`,
	"\xed\xa0\x80":       `"\\xed\\xa0\\x80"`,
	"\ufffd":             "\"\ufffd\"",
}

func TestQuote(t *testing.T) {
	for text, want := range examples {
		if got := string(Quote(nil, []byte(text))); got != want {
			t.Errorf("%q became %s, want %s", text, got, want)
		}
	}
}

func roundTrip(t *testing.T, text []byte) {
	t.Helper()
	quoted := Quote(nil, text)
	if !utf8.Valid(quoted) || strings.ContainsFunc(string(quoted), func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Fatalf("%q became the unprintable %q", text, quoted)
	}
	var value string
	if err := json.Unmarshal(quoted, &value); err != nil || !bytes.Equal(Recover(value), text) {
		t.Fatalf("%q became %s, and came back as %q (%v)", text, quoted, Recover(value), err)
	}
}

func TestEveryByteInEveryPlaceOfAWord(t *testing.T) {
	for c := range 256 {
		for place := range 17 {
			text := []byte("! #[]~abcdefghijk")
			text[place] = byte(c)
			roundTrip(t, text)
		}
	}
}

func FuzzQuote(f *testing.F) {
	for text := range examples {
		f.Add([]byte(text))
	}
	f.Fuzz(roundTrip)
}
