package strictyaml

import (
	"fmt"
	"strings"
)

// Suggest says which of choices was probably meant by text, or else lists them.
func Suggest(text string, choices []string) string {
	if near := Nearest(text, choices); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if len(choices) == 1 {
		return "use " + choices[0]
	}
	return "use one of " + strings.Join(choices, ", ")
}

// Nearest returns the choice that a slip or two would turn into text, if any.
func Nearest(text string, choices []string) string {
	best, limit := "", min(2+len(text)/4, 4)
	for _, c := range choices {
		if len(text) > len(c)+limit {
			continue
		}
		if d := distance(strings.ToLower(text), strings.ToLower(c)); d < limit {
			best, limit = c, d
		}
	}
	return best
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
