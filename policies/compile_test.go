package policies_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/syscalls"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const head = "apiVersion: palisade/v1\n"

// letter spells a decision: allowed (+), denied (D) or killed (K), in lower case if audited.
func letter(d table.Decision) string {
	if d.Marks&table.Audited != 0 {
		return "+dk"[d.Action : d.Action+1]
	}
	return "+DK"[d.Action : d.Action+1]
}

func TestDecisions(t *testing.T) {
	for _, c := range []struct {
		files []string
		want  map[string]string // read, write and exec
	}{
		{[]string{"files: {deny: [/a/**, /b/*, '**/*.pem', /c/**/d, '/e/\\*']}"}, map[string]string{
			"/": "+++", "/a": "DDD", "/a/b/c": "DDD", "/ab": "+++", "/b": "+++", "/b/.x": "DDD", "/b/x/y": "+++",
			"/.pem": "DDD", "/x/y.pem": "DDD", "/x.pem/y": "+++", "/c/d": "DDD", "/c/x/y/d": "DDD", "/c/xd": "+++", "/e/*": "DDD", "/e/x": "+++",
			strings.Repeat("/x", 2000) + ".pem": "DDD",
		}},
		{[]string{"files: {read: [/*]}"}, map[string]string{"/": "DDD", "/a": "+D+"}},
		{[]string{"files: {write: []}"}, map[string]string{"/a": "DDD"}},
		{[]string{"files: {write: [/w/**], readOnly: [/w/r, /r], deny: [/w/d*], kill: [/w/dk]}"}, map[string]string{
			"/w/x": "+++", "/w/r": "+D+", "/r": "DDD", "/w/d": "DDD", "/w/dk": "KKK",
		}},
		{[]string{"files: {read: [/r], deny: [/x/s]}\nexec: {allow: [/x/*], deny: [/x/d], kill: [/x/k]}"}, map[string]string{
			"/x/a": "+D+", "/r": "+DD", "/x/s": "DDD", "/x/d": "+DD", "/x/k": "+DK",
		}},
		{[]string{"files: {read: [/r]}\nexec: {mode: audit, allow: [], kill: [/k]}"}, map[string]string{"/r": "+Dd", "/k": "DDD", "/x": "DDD"}},
		{[]string{"files: {read: [/r], deny: [/d]}", "mode: audit\nfiles: {write: [/d], kill: [/d, /k]}"}, map[string]string{
			"/d": "DDD", "/k": "kkk", "/r": "+d+", "/x": "ddd",
		}},
		{[]string{"mode: audit\nfiles: {kill: [/a, /b]}", "files: {read: [/a]}"}, map[string]string{"/a": "kDk", "/b": "DDD"}},
	} {
		for i := range c.files {
			c.files[i] = head + c.files[i]
		}
		p := policytest.Load(t, c.files...)
		for _, decide := range []func(string, table.Access) table.Decision{mustCompile(t, p, nil).Decide, p.Evaluator(nil).Decide} {
			for path, want := range c.want {
				if got := letter(decide(path, table.Read)) + letter(decide(path, table.Write)) + letter(decide(path, table.Exec)); got != want {
					t.Errorf("%.40s is %s, want %s, under %q", path, got, want, c.files)
				}
			}
		}
	}
}

func TestMarksAndClasses(t *testing.T) {
	compiled := mustCompile(t, policytest.Load(t, head+`
files: {write: [/**, /dev/null], readOnly: [/w/.git/hooks/**], deny: [/home/*/.ssh/**, /s/**/t/u, "**/n/*.pem"]}
exec: {mode: audit, deny: [/opt/nc]}
trace: {ignore: [/w/**]}`), nil)
	for path, want := range map[string]table.Marks{
		"/": table.Guarded, "/home/u": table.Guarded, "/home/u/x": 0, "/s": table.Guarded, "/s/t": 0, "/n": 0,
		"/opt": table.Guarded | table.GuardAudited, "/opt/nc": 0, "/dev/null": table.Named, "/dev/zero": 0,
		"/w/.git": table.Guarded | table.Untraced, "/w/x": table.Untraced, "/w/.git/hooks/x": 0,
	} {
		if got := compiled.Decide(path, table.Write).Marks; got != want {
			t.Errorf("%s has the marks %05b, want %05b", path, got, want)
		}
	}
	for pair, want := range map[[2]string]bool{
		{"/w/a", "/tmp/b"}: true, {"/w/.gi", "/w/a"}: true, {"/opt", "/tmp"}: true, {"/home/a", "/home/b"}: true,
		{"/w/a", "/w/.git"}: false, {"/home/a", "/tmp/a"}: false, {"/w/n", "/w/m"}: false, {"/s/a", "/w/a"}: false,
	} {
		if got := compiled.Outcome(pair[0]).Class == compiled.Outcome(pair[1]).Class; got != want {
			t.Errorf("%q share a class: %t, want %t", pair, got, want)
		}
	}
}

func TestHeader(t *testing.T) {
	const files, exec, changes = table.JudgesFiles, table.JudgesExec, table.TraceChanges
	for _, c := range []struct {
		text  string
		flags table.Flags
		want  string // memory exec, mounts, and unresolved read, write and exec
	}{
		{"", changes, "+++++"},
		{"trace: {files: denied}", 0, "+++++"},
		{"trace: {files: all}", changes | table.TraceReads, "+++++"},
		{"files: {readOnly: [/a]}", files | changes, "+D+D+"},
		{"files: {kill: [/a]}", files | exec | changes, "+DDDD"},
		{"files: {read: [/**]}", files | changes, "+D+D+"},
		{"exec: {deny: [/a]}", exec | changes, "+D++D"},
		{"exec: {allow: [/a]}", exec | changes, "DD++D"},
		{"mode: audit\nfiles: {read: [/a]}\nexec: {allow: []}", files | exec | changes, "ddddd"},
		{"mode: audit\nfiles: {read: [/a]}\nexec: {mode: enforce, deny: [/a]}", files | exec | changes, "+DddD"},
	} {
		compiled := mustCompile(t, policytest.Load(t, head+c.text), nil)
		var got string
		for place := uint32(table.CellMemoryExec); place < table.CellUnresolved+table.RecordCells; place++ {
			got += letter(compiled.Decision(place))
		}
		if got != c.want || compiled.Flags() != c.flags || compiled[table.CellVersion] != table.Version {
			t.Errorf("%q gives %s and flags %05b, want %s and %05b", c.text, got, compiled.Flags(), c.want, c.flags)
		}
	}
	inherited := mustCompile(t, policytest.Load(t, head+"files: {deny: [/a]}", head+"mode: audit"), nil)
	if !inherited.Decision(table.CellFixedMounts).Blocks() {
		t.Error("a child in audit mode can mount over its parent's denial")
	}
}

func TestTracedSyscalls(t *testing.T) {
	bits := func(compiled table.Table, start int) (numbers []uint32) {
		for n := range uint32(64 * (table.CellTracedCompat - table.CellTraced)) {
			if compiled[start+int(n/64)]>>(n%64)&1 != 0 {
				numbers = append(numbers, n)
			}
		}
		return numbers
	}
	for _, name := range []string{"ioctl", "openat2"} {
		compiled := mustCompile(t, policytest.Load(t, head+"trace: {syscalls: ["+name+"]}"), nil)
		native, compat, _ := syscalls.Lookup(name)
		if !slices.Equal(bits(compiled, table.CellTraced), native) || !slices.Equal(bits(compiled, table.CellTracedCompat), compat) || compiled.Flags()&table.TraceSyscalls == 0 {
			t.Errorf("%s isn't traced as %v and %v", name, native, compat)
		}
	}
	mustCompile(t, policytest.Load(t, head+"trace: {syscalls: ["+strings.Join(syscalls.Names(), ", ")+"]}"), nil)
	if all := mustCompile(t, policytest.Load(t, head+"trace: {syscalls: [all]}"), nil); len(bits(all, table.CellTraced))+len(bits(all, table.CellTracedCompat)) != 2048 {
		t.Error("all leaves some calls out")
	}
}

func TestResolvedPrefixes(t *testing.T) {
	p := policytest.Load(t, head+`files: {deny: [/bin/n*, "**/x", /*/y, '/a\*/**', /bin/**/z]}`)
	if got, want := p.Prefixes(), []string{"/a*", "/bin"}; !slices.Equal(got, want) {
		t.Errorf("the prefixes are %q, want %q", got, want)
	}
	compiled := mustCompile(t, p, map[string]string{"/bin": "/usr/bin", "/a*": "/b/*"})
	for path, want := range map[string]uint32{"/bin/nc": 1, "/usr/bin/nc": 1, "/usr/bin/q/z": 5, "/b/*/c": 4, "/b/c": 0} {
		if got := compiled.Decide(path, table.Read); got.Rule != want {
			t.Errorf("%s is %+v, want rule %d", path, got, want)
		}
	}
	for _, target := range []string{"", "usr", "/a/../b", "/a/", "//a", "/a\x00", "/" + strings.Repeat("a", table.MaxPath), "\x1b[2J"} {
		_, err := p.Compile(map[string]string{"/bin": target})
		if err == nil || !strings.Contains(err.Error(), "policy0.yaml:2: ") || strings.ContainsAny(err.Error(), "\x00\x1b") {
			t.Errorf("%.20q gives %q", target, err)
		}
	}
	for _, prefix := range []string{"", "/other"} {
		if _, err := p.Compile(map[string]string{prefix: "/a"}); err == nil {
			t.Errorf("a resolution of %q is accepted", prefix)
		}
	}
}

func TestAutomatonLimitsNameTheRule(t *testing.T) {
	p := policytest.Load(t, head+"files:\n  deny:\n    - '**/*.pem'\n    - /**/a"+strings.Repeat("/*", 30)+"\n    - /etc/shadow\n")
	if _, err := p.Compile(nil); err == nil || !strings.Contains(err.Error(), "policy0.yaml:5: ") || !strings.Contains(err.Error(), "limit of") {
		t.Errorf("an exponential rule gives %v", err)
	}

	text, resolved := head+"files:\n  deny:\n", map[string]string{}
	for i := range 300 {
		text += fmt.Sprintf("    - /d%d\n", i)
		resolved[fmt.Sprintf("/d%d", i)] = fmt.Sprintf("/%d/%s", i, strings.Repeat("x", 4000))
	}
	if _, err := policytest.Load(t, text).Compile(resolved); err == nil || !strings.Contains(err.Error(), "automaton states") {
		t.Errorf("long resolutions give %v", err)
	}
}
