package catalog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
)

const head = "apiVersion: palisade/v1\n"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write puts policies, which need no apiVersion, under dir.
func write(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(head+text), 0o600))
	}
}

func open(t testing.TB, files map[string]string) (*Catalog, string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "policies")
	write(t, dir, files)
	c, problems, err := Open(dir)
	if err != nil || problems != nil {
		t.Fatal(problems, err)
	}
	return c, dir
}

func named(t testing.TB, c *Catalog, name string) *policies.Policy {
	t.Helper()
	p, err := c.Load(&api.PolicySource{Name: name})
	must(t, err)
	return p
}

// values joins the rules of a policy.
func values(p *policies.Policy) string {
	var all []string
	for _, s := range p.RuleStatements()[1:] {
		all = append(all, s.Value)
	}
	return strings.Join(all, " ")
}

func checkRules(t *testing.T, c *Catalog, want map[string]string) {
	t.Helper()
	for name, rules := range want {
		if got := values(named(t, c, name)); got != rules {
			t.Errorf("%s has the rules %q, want %q", name, got, rules)
		}
	}
}

// checkReload wants a change, and for each problem its names and part of its text.
func checkReload(t *testing.T, c *Catalog, want map[string]string) {
	t.Helper()
	changed, problems := c.Reload()
	if !changed || len(problems) != len(want) {
		t.Errorf("the reload gives %t and %v, want a change and %q", changed, problems, want)
	}
	for _, p := range problems {
		if text, ok := want[strings.Join(p.Names, " ")]; !ok || !strings.Contains(p.Err.Error(), text) {
			t.Errorf("got the problem %v, want %q", p, want)
		}
		for _, name := range p.Names {
			if !sameError(c.Problem(name), p.Err) {
				t.Errorf("%s has the problem %v, want %v", name, c.Problem(name), p.Err)
			}
		}
	}
	if changed, again := c.Reload(); changed || len(again) != len(problems) {
		t.Errorf("a second reload gives %t and %v", changed, again)
	}
}

func family() map[string]string {
	return map[string]string{
		"base.yaml":  "name: shared\nfiles: {deny: [/1]}",
		"child.yml":  "extends: [base, lib/extra.yaml]",
		"other.yaml": "files: {deny: [/o1]}",

		"lib/extra.yaml": "extends: [near]", "lib/near.yaml": "files: {deny: [/x1]}",
	}
}

func TestWithoutADirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, ".", map[string]string{"baseline.yaml": "files: {deny: [/a]}", "here.yaml": ""})
	c, problems, err := Open("")
	if changed, later := c.Reload(); err != nil || problems != nil || changed || later != nil {
		t.Fatal(problems, err, changed, later)
	}
	checkRules(t, c, map[string]string{"baseline": ""})
	for want, source := range map[string]*api.PolicySource{
		`did you mean "baseline"?`:       {Name: "basline"},
		`no policy is named "here"`:      {Name: "here"},
		`no policy is named "./here`:     {Name: "./here.yaml"},
		"inline.yaml:2: extends: can't":  {Yaml: head + "extends: [here.yaml]"},
		"inline.yaml:2: extends: no pol": {Yaml: head + "extends: [here]"},
		"exactly one way":                nil,
		"in exactly one way":             {Name: "baseline", Yaml: head},
	} {
		if _, err := c.Load(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %q", source, err, want)
		}
	}
	for _, dir := range []string{"absent", "here.yaml"} {
		if _, _, err := Open(dir); err == nil || !strings.Contains(err.Error(), dir) {
			t.Errorf("opening %s gives %v", dir, err)
		}
	}
}

func TestReloadChangesOnlyWhatChanged(t *testing.T) {
	c, dir := open(t, family())
	onDisk, err := policies.Load(filepath.Join(dir, "child.yml"))
	if err != nil || named(t, c, "child").Tag() != onDisk.Tag() {
		t.Errorf("the catalog's policy isn't the file's: %v", err)
	}
	other := named(t, c, "other")
	write(t, dir, family())
	write(t, dir, map[string]string{".hidden.yaml": "?", "base.yaml~": "?", ".base.yaml.swp": "?", "#base.yaml#": "?", "README.md": "?", "dir.yaml/a": "?"})
	if changed, problems := c.Reload(); changed || problems != nil {
		t.Errorf("the same policies give %t and %v", changed, problems)
	}
	write(t, dir, map[string]string{"base.yaml": "name: shared\nfiles: {deny: [/2]}", "added.json": ""})
	checkReload(t, c, nil)
	write(t, dir, map[string]string{"lib/near.yaml": "files: {deny: [/x2]}"})
	checkReload(t, c, nil)
	checkRules(t, c, map[string]string{"base": "/2", "shared": "/2", "child": "/2 /x2", "added": ""})
	if named(t, c, "other") != other {
		t.Error("a policy that didn't change was replaced")
	}
	must(t, os.Remove(filepath.Join(dir, "base.yaml")))
	checkReload(t, c, map[string]string{"child": `child.yml:2: extends: no policy is named "base"`})
	checkRules(t, c, map[string]string{"child": "/2 /x2"})
	if _, err := c.Load(&api.PolicySource{Name: "shared"}); err == nil {
		t.Error("a removed policy is still there")
	}
}

func TestBadFilesLeaveTheLastGoodVersion(t *testing.T) {
	replace := func(with func(path string) error) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			must(t, os.Remove(filepath.Join(dir, "base.yaml")))
			must(t, with(filepath.Join(dir, "base.yaml")))
		}
	}
	text := func(text string) func(*testing.T, string) {
		return replace(func(path string) error { return os.WriteFile(path, []byte(text), 0o600) })
	}
	unreadable := func(why string) map[string]string { return map[string]string{"base shared": why, "child": why} }
	for name, damage := range map[string]struct {
		do   func(*testing.T, string)
		want map[string]string
	}{
		"a slip":     {text(head + "name: shared\nfiles: {dney: [/2]}"), map[string]string{"base child shared": `base.yaml:3: files has the unknown key "dney"`}},
		"bad syntax": {text(head + "name: shared\nfiles: {deny: ["), map[string]string{"base child shared": "base.yaml:3: invalid YAML"}},
		"empty":      {text(""), map[string]string{"base child shared": "base.yaml:1: the file has no policy"}},
		"a FIFO":     {replace(func(path string) error { return unix.Mkfifo(path, 0o600) }), unreadable("isn't a regular file")},
		"no target":  {replace(func(path string) error { return os.Symlink("gone", path) }), unreadable("no such file")},
		"a duplicate": {func(t *testing.T, dir string) {
			write(t, dir, map[string]string{"copy.yaml": "name: base", "base.yaml": "name: shared\nfiles: {deny: [/1]}"})
		}, map[string]string{"base": `the name "base" means both`, "child": `child.yml:2: extends: the name "base" means both`}},
	} {
		t.Run(name, func(t *testing.T) {
			c, dir := open(t, family())
			damage.do(t, dir)
			write(t, dir, map[string]string{"other.yaml": "files: {deny: [/o2]}"})
			checkReload(t, c, damage.want)
			write(t, dir, map[string]string{"other.yaml": "files: {deny: [/o3]}"})
			checkReload(t, c, damage.want)
			checkRules(t, c, map[string]string{"base": "/1", "shared": "/1", "child": "/1 /x1", "other": "/o3"})
			must(t, errors.Join(os.RemoveAll(filepath.Join(dir, "copy.yaml")), os.Remove(filepath.Join(dir, "base.yaml"))))
			write(t, dir, map[string]string{"base.yaml": "name: shared\nfiles: {deny: [/3]}"})
			checkReload(t, c, nil)
			checkRules(t, c, map[string]string{"shared": "/3", "child": "/3 /x1"})
		})
	}
}

func TestPoliciesThatWereNeverGood(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{"good.yaml": "", "bad.yaml": "risk: none", "risky.yaml": "risk: high", "mine.yaml": "name: git"})
	c, problems, err := Open(dir, func(p *policies.Policy) error {
		if p.Risk() == "high" {
			return errors.New("too risky")
		}
		return nil
	})
	if err != nil || len(problems) != 3 {
		t.Fatal(problems, err)
	}
	for name, want := range map[string]string{"bad": "bad.yaml:2: risk", "risky": "risky.yaml: too risky"} {
		if _, err := c.Load(&api.PolicySource{Name: name}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
	named(t, c, "high-risk")
	if c.Problem("good") != nil || !strings.Contains(fmt.Sprint(c.Problem("git")), "means both profiles/git.yaml and") || values(named(t, c, "git")) == "" {
		t.Errorf("the problems are %v", problems)
	}
}

func TestAHalfWrittenFileIsNotRead(t *testing.T) {
	c, dir := open(t, map[string]string{"p.yaml": "files:\n  read: [/**]\n  deny: [/1]"})
	out, err := os.Create(filepath.Join(dir, "p.yaml"))
	must(t, err)
	defer out.Close()
	_, err = out.WriteString(head + "files:\n  read: [/**]\n")
	must(t, err)
	checkReload(t, c, map[string]string{"p": "open for writing"})
	checkRules(t, c, map[string]string{"p": "/** /1"})
	_, err = out.WriteString("  deny: [/2]\n")
	must(t, errors.Join(err, out.Close()))
	checkReload(t, c, nil)
	checkRules(t, c, map[string]string{"p": "/** /2"})
}

func TestAMissingDirectoryKeepsItsPolicies(t *testing.T) {
	c, dir := open(t, family())
	must(t, os.Rename(dir, dir+".old"))
	checkReload(t, c, map[string]string{"base child other shared": "can't read the policy directory"})
	checkRules(t, c, map[string]string{"child": "/1 /x1", "baseline": ""})
	must(t, os.Rename(dir+".old", dir))
	checkReload(t, c, nil)
}

func TestSentPoliciesAreParsedOnce(t *testing.T) {
	c, dir := open(t, family())
	load := func(text string) *policies.Policy {
		p, err := c.Load(&api.PolicySource{Yaml: head + text})
		if err != nil {
			t.Error(err)
		}
		return p
	}
	loaded := make([]*policies.Policy, 500+2*maxCached)
	var group sync.WaitGroup
	for i := range loaded {
		group.Go(func() { loaded[i] = load("extends: [child, shared]") })
	}
	group.Wait()
	for i := range 2 * maxCached {
		load(fmt.Sprint("name: p", i))
		loaded[1+i] = load("extends: [child, shared]")
	}
	if n := len(slices.Compact(loaded)); n != 1 || values(loaded[0]) != "/1 /x1" || len(c.current.Load().sent.entries) != maxCached {
		t.Errorf("the same text gave %d policies, with the rules %q", n, values(loaded[0]))
	}
	write(t, dir, map[string]string{"base.yaml": "name: shared\nfiles: {deny: [/2]}"})
	checkReload(t, c, nil)
	if got := values(load("extends: [child, shared]")); got != "/2 /x1" {
		t.Errorf("after a reload the rules are %q", got)
	}
	// A file from the directory itself brings its neighbours along.
	files, err := policies.Gather(filepath.Join(dir, "child.yml"))
	must(t, err)
	if p, err := c.Load(&api.PolicySource{Files: files}); err != nil || p.Tag() != named(t, c, "child").Tag() {
		t.Errorf("the file isn't the policy of its name: %v", err)
	}
}

func TestTheCacheIsBoundedByWeight(t *testing.T) {
	var c cache
	for i := range byte(10) {
		c.weigh(c.use([32]byte{i}), maxWeight/3)
	}
	if len(c.entries) != 3 || c.entries[2].key[0] != 9 {
		t.Errorf("the cache has %d entries", len(c.entries))
	}
}

func BenchmarkReload(b *testing.B) {
	for _, count := range []int{1, 200} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			files := map[string]string{}
			for i := range count {
				files[fmt.Sprintf("p%d.yaml", i)] = "extends: [python]"
			}
			c, dir := open(b, files)
			for i := 0; b.Loop(); i++ {
				write(b, dir, map[string]string{"p0.yaml": fmt.Sprintf("files: {deny: [/%d]}", i)})
				c.Reload()
			}
		})
	}
}
