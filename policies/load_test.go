package policies

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// inTree runs the test in a directory with these policies, which need no apiVersion.
func inTree(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte("apiVersion: palisade/v1\n"+text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func loadValid(t *testing.T, nameOrFile string, dirs ...string) *Policy {
	t.Helper()
	p, err := Load(nameOrFile, dirs...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestShippedProfiles(t *testing.T) {
	files, _ := fs.Glob(profiles, "profiles/*")
	for _, file := range files {
		p := loadValid(t, stem(file))
		// The profiles of build tools let them run what they have built or installed.
		unexpected := slices.DeleteFunc(p.Warnings(), func(warning string) bool {
			return slices.Contains([]string{"go", "npm", "python"}, p.Name()) && strings.Contains(warning, "may be run and")
		})
		if _, err := p.Compile(nil); err != nil || p.Name() != stem(file) || len(unexpected) > 0 {
			t.Errorf("%s is named %s, with %v and %q", file, p.Name(), err, p.Warnings())
		}
	}
	p := loadValid(t, "baseline")
	if p.Section("files").Present || p.Section("exec").Present || p.Section("syscalls").Present || p.Section("egress") != (SectionState{Allowlist: true}) {
		t.Errorf("baseline has the sections %+v", p.sections)
	}
}

func TestExtends(t *testing.T) {
	inTree(t, map[string]string{
		"team/top.yaml":    "extends: [baseline, sibling, shared, ../lib/root.yml]\nfiles: {deny: [/top]}\nlimits: {processes: 9, tokens: 5}\nrisk: low\nonSilence: alert",
		"team/sibling.yml": "extends: [root]\nrisk: high\nonBreach: alert\nonSilence: stop\nmatch: {a: b}",
		"lib/other.yaml":   "name: shared\nextends: [./root.yml]\nonBreach: freeze\ntrace: {syscalls: [read]}\negress:\n  allow: [{cidr: 192.0.2.1, ports: [80]}]\n  deny: [{host: A.test.}]",
		"lib/root.yml":     "files: {read: [/root]}\nlimits: {processes: 3, tokens: 7, denials: 1}\ntrace: {files: all, syscalls: [write, read]}",
	})
	p := loadValid(t, "team/top.yaml", "lib")
	if want := []string{"default", "lib/root.yml:2", "lib/other.yaml:7", "lib/other.yaml:8", "team/top.yaml:3"}; !slices.Equal(p.Rules(), want) {
		t.Errorf("the rules are %q, want %q", p.Rules(), want)
	}
	s := p.settings
	if p.Name() != "top" || p.Risk() != "high" || s.Limits != (document.Limits{Processes: 3, Tokens: 5, Denials: 1}) || s.Match != nil ||
		s.OnBreach != "freeze" || s.OnSilence != "alert" || s.TraceFiles != "all" || len(s.TraceSyscalls) != 2 {
		t.Errorf("%s has the settings %+v", p.Name(), s)
	}
	grant, denial := p.egress[0], p.egress[1]
	if grant.cidr.String() != "192.0.2.1/32" || grant.protocol != "tcp" || grant.index != 2 || denial.host != "a.test" || denial.protocol != "" || !denial.deny {
		t.Errorf("the egress rules are %+v", p.egress)
	}
	for key, want := range map[Key]bool{{"egress.deny.host", "lib/other.yaml:8"}: true, {"limits.tokens", "team/top.yaml:4"}: true, {"match", "team/sibling.yml:6"}: false} {
		if slices.Contains(p.Keys(), key) != want {
			t.Errorf("%v is among the keys: want %t", key, want)
		}
	}
	if byName := loadValid(t, "shared", "lib"); byName.Name() != "shared" {
		t.Errorf("found %s", byName.Name())
	}
}

func TestModes(t *testing.T) {
	const rules = "egress: {deny: [{cidr: 192.0.2.0/24}]}\nsyscalls: {deny: [bpf]}\n"
	for child, want := range map[string][2]bool{ // the default denial and the parent's rules are audited
		"extends: [auditing]":                                        {true, true},
		"extends: [auditing]\nmode: enforce":                         {false, true},
		"extends: [auditing]\negress: {}":                            {false, true},
		"extends: [enforcing]\nmode: audit":                          {true, false},
		"extends: [enforcing]\negress: {mode: audit}":                {true, false},
		"extends: [enforcing, auditing]":                             {false, false},
		"extends: [enforcing]\nmode: audit\negress: {mode: enforce}": {false, false},
	} {
		inTree(t, map[string]string{"auditing.yaml": "mode: audit\n" + rules, "enforcing.yaml": rules, "child.yaml": child})
		p := loadValid(t, "child.yaml")
		if got := [2]bool{p.Section("egress").Audited, p.egress[0].audited}; got != want || p.operations[0].audited != want[1] {
			t.Errorf("%q gives %v, want %v", child, got, want)
		}
	}
}

func TestLoadRefusals(t *testing.T) {
	const credential = "credentials: [{name: a, url: 'https://a.test', header: h, secret: s}]\n"
	files := map[string]string{
		"a.yaml": "extends: [b]", "b.yaml": "extends:\n  - a.yaml", "self.yaml": "extends: [self]",
		"typo.yaml": "extends: [basline]", "missing.yaml": "extends: [no/such.yaml]", "device.yaml": "extends: [/dev/null]",
		"child.yaml": "extends: [broken]", "broken.yaml": "\nfiles: {deny: [x]}",
		"shadow/p.yaml": "extends: [baseline]", "shadow/baseline.yaml": "",
		"twice.yaml": credential + "extends: [once]", "once.yaml": credential,
		"many.yaml": "files:\n  deny:\n" + strings.Repeat("  - /a\n", maxRules+1), "wide.yaml": "extends:\n",
	}
	for i := range maxFiles {
		files[fmt.Sprintf("deep%d.yaml", i)] = fmt.Sprintf("extends: [deep%d]", i+1)
		files[fmt.Sprintf("wide%d.yaml", i)] = ""
		files["wide.yaml"] += fmt.Sprintf("- wide%d\n", i)
	}
	inTree(t, files)
	for file, want := range map[string]string{
		"a.yaml":        "b.yaml:3: extends: the files form a cycle, a.yaml -> b.yaml -> a.yaml",
		"self.yaml":     "self.yaml:2: extends: the files form a cycle",
		"typo.yaml":     `typo.yaml:2: extends: no policy is named "basline"; did you mean "baseline"?`,
		"missing.yaml":  `missing.yaml:2: extends: can't read the policy "no/such.yaml": no such file`,
		"device.yaml":   "isn't a regular file",
		"child.yaml":    "broken.yaml:3: files.deny: ",
		"shadow/p.yaml": "means both profiles/baseline.yaml and shadow/baseline.yaml",
		"twice.yaml":    `twice.yaml:2: credentials: the name "a" is taken at once.yaml:2`,
		"many.yaml":     "many.yaml:50004: this rule is past the limit",
		"deep0.yaml":    "deep15.yaml:2: extends: the chain is longer than the limit",
		"wide.yaml":     "limit of 128 files",
		"shadow/":       "is a directory",
		"/dev/zero":     "larger than the limit",
	} {
		if _, err := Load(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", file, err, want)
		}
	}
}

func TestVersionFollowsMeaning(t *testing.T) {
	seen := map[string]int{}
	for group, texts := range [][]string{
		{"", "name: other\nmode: enforce\nrisk: low\nonBreach: stop\nextends: [baseline]"},
		{"mode: audit"},
		{"risk: high"},
		{"limits: {duration: 1h}", "limits: {duration: 60m}"},
		{"files: {deny: [/a, '**/b']}", "# note\nfiles:\n  deny:\n    - /**/b\n    - /a\n    - /a"},
		{"files: {kill: [/a, '**/b']}"},
		{"files: {deny: [/a, '**/b'], read: []}"},
		{"egress: {allow: [{host: a.test, ports: [1, 2]}]}", "egress: {allow: [{host: A.test., ports: ['2', 1], protocol: tcp}]}"},
		{"egress: {allow: [{host: a.test, ports: [1, 2], private: true}]}"},
		{"syscalls: {deny: [bpf]}"},
		{"syscalls: {deny: [perf]}"},
	} {
		for i, text := range texts {
			inTree(t, map[string]string{"p.yaml": text})
			version := loadValid(t, "p.yaml").Version()
			if other, ok := seen[version]; ok != (i > 0) || ok && other != group {
				t.Errorf("%q has the wrong version", text)
			}
			seen[version] = group
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"files: {write: [/w/**]}\nexec: {allow: [/usr/**]}":                        "",
		"files: {write: [/w/**], readOnly: [/w/bin/*]}\nexec: {allow: [/w/bin/*]}": "",
		"files: {write: [/w/**]}\nexec: {allow: [/w/bin/*]}":                       `p.yaml:3: "/w/bin/*" may be run and "/w/**" (p.yaml:2) written`,
		"exec: {allow: [/usr/**]}":                                                 "files has no allowlist",
		"exec: {deny: [/usr/bin/nc]}":                                              "a copy of a denied program",
		"files: {mode: audit, deny: [/a]}":                                         "files is in audit mode",
		"files: {read: [/a], deny: [/a]}":                                          "grants nothing",
		"files: {write: [/dev/stdout]}":                                            "for each process",
		"mode: enforce\nextends: [auditing]":                                       `auditing.yaml:2: "/a" is only reported`,
	} {
		inTree(t, map[string]string{"p.yaml": text, "auditing.yaml": "files: {mode: audit, deny: [/a]}"})
		got := loadValid(t, "p.yaml").Warnings()
		if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestFilesTogetherHaveALimit(t *testing.T) {
	padding := strings.Repeat("#"+strings.Repeat("x", 4000)+"\n", 1000)
	inTree(t, map[string]string{
		"p.yaml": "extends: [a.yaml, b.yaml, c.yaml, d.yaml]\n" + padding, "a.yaml": padding, "b.yaml": padding, "c.yaml": padding, "d.yaml": padding,
	})
	if _, err := Load("p.yaml"); err == nil || !strings.HasPrefix(err.Error(), "p.yaml:2: extends: the files together are larger than the limit") {
		t.Errorf("got %v", err)
	}
}
