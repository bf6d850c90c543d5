package glob

import (
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"/":                "/",
		"**":               "/**",
		"**/*.pem":         "/**/*.pem",
		"/a/**/**/b":       "/a/**/b",
		"/My Files/é":      `/My\ Files/é`,
		`/app/\[id\]/\**`:  `/app/\[id\]/\**`,
		`/proc/selfish/a*`: "/proc/selfish/a*",
	} {
		if g, err := Parse(text); err != nil || g.String() != want {
			t.Errorf("%q is %q, %v; want %q", text, g, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                  "is empty",
		"etc/passwd":        "is relative",
		"*.pem":             `"**/*.pem"`,
		"./a":               `"**/a"`,
		"~/.ssh/**":         "/home/*/.ssh/**",
		"$HOME/.ssh":        "isn't expanded",
		"/home/$USER/.ssh":  "isn't expanded",
		"!/a":               "negated",
		" /a":               "starts with a space",
		"/a/":               `"/a/**"`,
		"/a/**/":            `"/a/**"`,
		"/a//b":             `"/a/b"`,
		"/a/./b":            `"/a/b"`,
		"/a/../b":           `"/b"`,
		"**/../b":           "never matches",
		"/a ":               "ends with ' '",
		"/a,":               "ends with ','",
		"/a, /b":            "list item of its own",
		"/a\n":              "U+000A",
		"/a\u00a0":          "U+00A0",
		"/a\u200b":          "U+200B",
		"/a\xff":            "UTF-8",
		"/a/**.go":          "inside a name",
		"/a/b**":            "inside a name",
		"/dev/tty?":         `\?`,
		"/dev/sd[ab]":       `\[`,
		"/a/*.{pem,key}":    "a rule for each",
		`/a\b`:              "escapes nothing",
		`/a\`:               "escapes nothing",
		"/proc/self/maps":   "/proc/*",
		"/proc/thread-self": "/proc/*",

		strings.Repeat("/abc", 1024): "longest path",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestMayOverlap(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/a/**", "/a"}:        true,
		{"/a/**", "/a/b/c"}:    true,
		{"/a/*/c", "/a/b/*"}:   true,
		{"**/bin/*", "/a/**"}:  true,
		{"/a/**", "/ab/**"}:    false,
		{"/a", "/a/b"}:         false,
		{"/a/x*", "/a/y*/**"}:  false,
		{"/usr/**", "/tmp/**"}: false,
	} {
		a, _ := Parse(pair[0])
		b, _ := Parse(pair[1])
		if MayOverlap(a, b) != want || MayOverlap(b, a) != want {
			t.Errorf("MayOverlap(%q) isn't %t", pair, want)
		}
	}
}
