package policies

import (
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/policies/internal/glob"
	"github.com/palisade-sandbox/palisade/policies/internal/wildcard"
)

func TestExplainCoversEveryKey(t *testing.T) {
	p := loadValid(t, "testdata/every-key.yaml")
	statements := p.Explain()
	for _, key := range p.Keys() {
		// The keys inside a rule or a credential are part of its statement, and the sample's exec.kill is empty.
		if strings.Count(key.Path, ".") > 1 || strings.HasPrefix(key.Path, "credentials.") || key.Path == "exec.kill" {
			continue
		}
		if !slices.ContainsFunc(statements, func(s Statement) bool {
			return strings.HasPrefix(s.Key+".", key.Path+".") && s.Value != "" && s.Meaning != "" && strings.HasPrefix(s.Where, "testdata/every-key.yaml:")
		}) {
			t.Errorf("%s isn't explained", key.Path)
		}
	}
}

func TestExplainNamesTheFileThatWon(t *testing.T) {
	inTree(t, map[string]string{
		"a.yaml": "risk: high\nonBreach: freeze\nlimits: {tokens: 5, denials: 9}\nfiles: {mode: audit, read: [/a], deny: [/b]}",
		"b.yaml": "extends: [c]\nonBreach: alert",
		"c.yaml": "onBreach: freeze",
		"p.yaml": "extends: [a, b]\nrisk: low\nlimits: {tokens: 7, denials: 3}\nfiles: {kill: [/c]}",
	})
	var got []string
	for _, s := range loadValid(t, "p.yaml").Explain() {
		got = append(got, s.Key+" "+s.Value+" "+s.Where+map[bool]string{true: " audited"}[s.Audited])
	}
	for _, want := range []string{
		"risk high a.yaml:2", "onBreach freeze a.yaml:3", "limits.tokens 5 a.yaml:4", "limits.denials 3 p.yaml:4", "onSilence isolate default",
		"files allowlist a.yaml:5", "files.mode enforce default", "files.deny /b a.yaml:5 audited", "files.kill /c p.yaml:5", "extends c b.yaml:2",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q isn't in %q", want, got)
		}
	}
}

func TestGlobForMatchesItsPath(t *testing.T) {
	for path, want := range map[string]string{
		"/": "/", "/a/b": "/a/b", "/a/**": `/a/\*\*`, "/[é],": `/\[é\]\,`, "/a\n\xff*b": `/a*\*b`, "/proc/self/maps": "/proc/*/maps", "/$HOME": `/\$HOME`,
	} {
		got := GlobFor(path)
		_, err := glob.Parse(got)
		if got != want || err != nil || !wildcard.New(got).Matches(strings.FieldsFunc(path, func(r rune) bool { return r == '/' })) {
			t.Errorf("%q gives %q (%v), want %q", path, got, err, want)
		}
	}
}
