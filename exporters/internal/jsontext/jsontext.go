// Package jsontext writes arbitrary bytes as JSON strings that are safe to
// print and from which the bytes can be recovered.
//
// In the string's value, `\xHH` stands for the byte HH and everything else for
// itself. That form is used for bytes that aren't UTF-8, and for a backslash
// that would otherwise be read as starting it. Characters that are invisible
// or move the cursor keep their value, but are spelt with JSON's own escapes.
package jsontext

import (
	"encoding/binary"
	"encoding/hex"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const digits = "0123456789abcdef"

// Quote appends text as a JSON string.
func Quote(dst, text []byte) []byte {
	return append(Append(append(dst, '"'), text), '"')
}

// Append appends text as the inside of a JSON string.
func Append(dst, text []byte) []byte {
	for {
		n := plainPrefix(text)
		dst = append(dst, text[:n]...)
		if text = text[n:]; len(text) == 0 {
			return dst
		}
		r, size := utf8.DecodeRune(text)
		switch c := text[0]; {
		case r == utf8.RuneError && size == 1, isByteEscape(text):
			dst = append(dst, '\\', '\\', 'x', digits[c>>4], digits[c&15])
		case c == '"', c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, '\\', 'n')
		case unicode.IsPrint(r):
			dst = append(dst, text[:size]...)
		case r > 0xffff:
			high, low := utf16.EncodeRune(r)
			dst = appendUnit(appendUnit(dst, high), low)
		default:
			dst = appendUnit(dst, r)
		}
		text = text[size:]
	}
}

// Recover returns the bytes behind a string that a JSON parser has decoded.
func Recover(value string) []byte {
	text := []byte(value)
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		if isByteEscape(text) {
			out, _ = hex.AppendDecode(out, text[2:4]) // the digits were just checked
			text = text[4:]
		} else {
			out, text = append(out, text[0]), text[1:]
		}
	}
	return out
}

// plainPrefix counts the leading bytes of text that are printable ASCII other
// than a quote or a backslash. It is most of what encoding an event costs, so
// it tests eight at a time.
func plainPrefix(text []byte) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	rest := text
	for len(rest) >= 8 {
		w := binary.LittleEndian.Uint64(rest)
		// Each term sets a byte's top bit for one kind of byte that isn't plain.
		if (w|(w+ones)|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&tops != 0 {
			break
		}
		rest = rest[8:]
	}
	for i, c := range rest {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			return len(text) - len(rest) + i
		}
	}
	return len(text)
}

func isByteEscape(text []byte) bool {
	return len(text) >= 4 && text[0] == '\\' && text[1] == 'x' && isHex(text[2]) && isHex(text[3])
}

func isHex(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }

func appendUnit(dst []byte, unit rune) []byte {
	return append(dst, '\\', 'u', digits[unit>>12&15], digits[unit>>8&15], digits[unit>>4&15], digits[unit&15])
}
