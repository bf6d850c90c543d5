package strictyaml

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// plainText undoes what editors vary: the encoding, its mark, and line ends.
func plainText(data []byte) (string, *problem) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
		if len(data)%2 != 0 {
			text += string(utf8.RuneError)
		}
	}
	text = lineEnds.Replace(strings.TrimLeft(text, "\uFEFF"))
	line := 1
	for _, r := range text {
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError:
			return "", problemAt(line, "the text is neither UTF-8 nor UTF-16; save the file as UTF-8")
		case r != '\t' && unicode.IsControl(r), r == '\u2028', r == '\u2029':
			// Some editors show these as line ends, so a rule could hide in a comment.
			return "", problemAt(line, "the text has the control character %U; remove it, and save the file as UTF-8", r)
		}
	}
	return text, nil
}

// utf16Order returns the byte order of UTF-16 data, and nil for other data.
// Without a mark, a file's first character is ASCII, so half of it is zero.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0:
		return binary.BigEndian
	}
	return nil
}
