package redact

import "bytes"

var (
	blank    = classOf(" \t")
	endsWord = classOf(" \t\r\n&;|\"',)}")
	endsLine = classOf("\r\n\"'")
	// followsQuote are the bytes after a quote that closes a string, and can't open a value.
	followsQuote = classOf(" \t\r\n&;|)")
)

// quotes are as shells and JSON write them, also inside other quotes. The longer come first.
var quotes = [][]byte{[]byte(`'"'"'`), []byte(`'\''`), []byte(`\"`), []byte(`\'`), []byte(`$'`), []byte(`"`), []byte(`'`)}

// quoteAt returns the quote that starts there, if one does.
func quoteAt(text []byte, at int) []byte {
	for _, quote := range quotes {
		if bytes.HasPrefix(text[at:], quote) {
			return quote
		}
	}
	return nil
}

// endsCommand reports whether the text between two words has a line's end that isn't escaped.
func endsCommand(between []byte) bool {
	return bytes.Count(between, []byte("\n")) > bytes.Count(between, []byte("\\\n"))
}

// afterSeparator returns where the value starts of a name that ends at end, and the equals sign or colon before that. It is 0 if there is none.
func afterSeparator(text []byte, end int) (start int, separator byte) {
	at := blank.run(text, end+len(quoteAt(text, end)))
	if at == len(text) || text[at] != '=' && text[at] != ':' || bytes.HasPrefix(text[at:], []byte("== ")) {
		return 0, 0
	}
	// In a shell, NAME= with a blank after it has no value.
	if text[at] == '=' && at == end {
		return at + 1, '='
	}
	return blank.run(text, at+1), text[at]
}

// nextWord returns where the word starts that follows one that ends at end, in a script or a list. It is false if the first goes on.
func nextWord(text []byte, end int) (start int, apart bool) {
	closed := end + len(quoteAt(text, end))
	start = closed
	if closed > end && bytes.HasPrefix(text[start:], []byte(",")) {
		start++
	}
	for start = blank.run(text, start); bytes.HasPrefix(text[start:], []byte("\\\n")); {
		start = blank.run(text, start+len("\\\n"))
	}
	return start, start > closed || end == len(text)
}

// value returns the place of the value that starts at from, without its quotes. One whose quote is never closed may have been cut, and takes the rest.
func value(text []byte, from int, whole bool) (int, int) {
	if whole {
		return from, len(text)
	}
	quote := quoteAt(text, from)
	if quote == nil {
		return from, endsWord.until(text, from)
	}
	if from += len(quote); from < len(text) && followsQuote[text[from]] {
		return from, from
	}
	escapes := quote[0] == '"' || quote[0] == '$'
	quote = bytes.TrimPrefix(quote, []byte("$"))
	for to := from; to < len(text); to++ {
		if bytes.HasPrefix(text[to:], quote) {
			return from, to
		} else if escapes && text[to] == '\\' {
			to++
		}
	}
	return from, len(text)
}
