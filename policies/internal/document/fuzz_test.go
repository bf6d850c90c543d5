package document

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode"
)

var placed = regexp.MustCompile(`^p\.yaml:[1-9][0-9]*: \S`)

// checkAnyText checks that text is a policy, or else that each message has a place and is plain text.
func checkAnyText(t *testing.T, text string) {
	doc, _, err := Parse("p.yaml", []byte(text))
	if err == nil {
		if doc.APIVersion != "palisade/v1" {
			t.Errorf("%q is accepted with the version %q", text, doc.APIVersion)
		}
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if !placed.MatchString(line) || strings.ContainsFunc(line, unicode.IsControl) {
			t.Errorf("%q gives the message %q", text, line)
		}
	}
}

func TestRandomSyntax(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	pieces := []string{
		"files", "deny", "match", "/a", ": ", ": ", ":", "\n", "\n", "\n  ", " ", "\t", "- ", "-", "[", "]", "{", "}", ",", "&a ", "&", "*a", "*",
		"|", ">-", "|2", "'", `"`, `"\e"`, `"\x`, `"\u12`, `"\ud83d`, `\`, "#", "%", "%TAG ", "%YAML ", "---", "...", "~", "? ", "!", "1",
	}
	for range 20_000 {
		text := []string{"", head, head + "files:\n  deny: "}[r.IntN(3)]
		for range r.IntN(9) {
			text += pieces[r.IntN(len(pieces))]
		}
		checkAnyText(t, text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey(f))
	f.Add(head + "files:\n  deny: &a\n    - |-\n      /a\n  kill: *a\n")
	f.Add("%YAML 1.2\n---\n{\"apiVersion\": 'palisade/v1', egress: {}}\n...\n")
	f.Fuzz(checkAnyText)
}
