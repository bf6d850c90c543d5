package policies

import (
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

func restored(t *testing.T, p *Policy) *Policy {
	t.Helper()
	again, err := Restore(p.Save())
	if err != nil {
		t.Fatal(err)
	}
	return again
}

func fromText(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := LoadFiles([]*api.PolicyFile{sentFile("p.yaml", text)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestRestoreGivesTheSamePolicy(t *testing.T) {
	oddPath, err := LoadFiles([]*api.PolicyFile{sentFile("\xff.yaml", "files: {deny: [/a]}")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range []*Policy{
		loadValid(t, "testdata/every-key.yaml"), loadValid(t, "python"), oddPath,
		granted(t, fromText(t, "extends: [npm]"), &api.Grant{Id: "g1", Host: "a.test", Ports: []string{"443"}, Private: true}),
	} {
		checkSame(t, restored(t, p), p)
	}
}

// Version 1 must stay readable, and keep the profiles that it was saved with.
func TestRestoreUsesTheSavedProfiles(t *testing.T) {
	p, err := Restore([]byte(`{"version":1,"files":[
		{"path":"cHJvZmlsZXMvbGludXgueWFtbA==","content":"YXBpVmVyc2lvbjogcGFsaXNhZGUvdjEKZmlsZXM6IHtkZW55OiBbL29sZF19"},
		{"path":"cC55YW1s","content":"YXBpVmVyc2lvbjogcGFsaXNhZGUvdjEKZXh0ZW5kczogW2xpbnV4XQ==","parents":[0]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(p.Rules(), []string{"default", "profiles/linux.yaml:2"}) || p.paths[0].text != "/old" {
		t.Errorf("got %v", p.RuleStatements())
	}
}

func TestRestoreRefusals(t *testing.T) {
	good := string(fromText(t, "extends: [baseline]").Save())
	for data, want := range map[string]string{
		"": "damaged", "null": "damaged", `{"version":1}`: "damaged", good[:len(good)/2]: "damaged",
		`{"version":2,"files":"otherwise"}`:     "has version 2, and this build reads version 1",
		strings.Replace(good, "[0]", "[1]", 1):  "extends a file that is missing",
		strings.Replace(good, "[0]", "[-1]", 1): "extends a file that is missing",
	} {
		if _, err := Restore([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", data, err, want)
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(granted(f, fromText(f, "extends: [baseline]\negress: {deny: [{host: '*.test'}]}"), &api.Grant{Host: "a.test", Ports: []string{"1"}}).Save())
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := Restore(data); err == nil {
			checkSame(t, restored(t, p), p)
		}
	})
}

func TestTagFollowsWhatEventsSay(t *testing.T) {
	seen := map[uint32]string{0: "no policy"}
	for _, text := range []string{
		"files: {deny: [/a, /b]}", "files: {deny: [/b, /a]}", "\nfiles: {deny: [/a, /b]}",
		"files: {deny: [/a, /b]}\nname: other", "files: {deny: [/a, /b]}\nrisk: high",
	} {
		p := fromText(t, text)
		if other, ok := seen[p.Tag()]; ok || p.Tag() != fromText(t, text+"\n# note").Tag() {
			t.Errorf("%q has the tag of %q, or one that a comment changes", text, other)
		}
		seen[p.Tag()] = text
		paths, err := p.Compile(nil)
		if err != nil {
			t.Fatal(err)
		}
		network, err := p.Network(Host{})
		if err != nil || paths.Tag() != p.Tag() || network.Tag() != p.Tag() {
			t.Errorf("%q has the tag %d, and compiles to %d and %d: %v", text, p.Tag(), paths.Tag(), network.Tag(), err)
		}
	}
}
