package policies

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/palisade-sandbox/palisade/api"
)

// checkSame fails unless two policies are alike in all that a caller can see.
func checkSame(t *testing.T, got, want *Policy) {
	t.Helper()
	if got.Name() != want.Name() || got.Version() != want.Version() || got.Tag() != want.Tag() || !bytes.Equal(got.Save(), want.Save()) ||
		!slices.Equal(got.Keys(), want.Keys()) || !slices.Equal(got.Warnings(), want.Warnings()) || !slices.Equal(got.Explain(), want.Explain()) {
		t.Errorf("the policies differ: %s", cmp.Diff(want.Explain(), got.Explain()))
	}
}

// send loads a file as an agent would that can't see the caller's directory.
func send(t *testing.T, file string, names Names) (*Policy, error) {
	t.Helper()
	files, err := Gather(file)
	if err != nil {
		return nil, err
	}
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	defer t.Chdir(here)
	return LoadFiles(files, names)
}

func sentFile(path, text string) *api.PolicyFile {
	return &api.PolicyFile{Path: path, Content: []byte("apiVersion: palisade/v1\n" + text)}
}

func TestSentFilesLoadAsOnDisk(t *testing.T) {
	inTree(t, map[string]string{
		"team/top.yaml":     "extends: [git, sibling, declared, ../lib/root.yml, linked/root.yml, linked/../lib/base.yaml]\nfiles: {deny: [/top]}",
		"team/sibling.yml":  "extends: [linux]\nrisk: high",
		"team/other.yaml":   "name: declared\negress: {deny: [{host: a.test}]}",
		"team/private.yaml": "name: unrelated",
		"lib/root.yml":      "extends: [base]\ncredentials: [{name: a, url: 'https://a.test', header: h, secret: s}]",
		"lib/base.yaml":     "files: {deny: [/base]}",
	})
	if err := os.Symlink("../lib", "team/linked"); err != nil {
		t.Fatal(err)
	}
	got, err := send(t, "team/top.yaml", nil)
	if err != nil {
		t.Fatal(err)
	}
	checkSame(t, got, loadValid(t, "team/top.yaml"))
	files, _ := Gather("team/top.yaml")
	if slices.ContainsFunc(files, func(f *api.PolicyFile) bool {
		return strings.Contains(f.GetPath(), "private") || strings.Contains(f.GetPath(), "profiles")
	}) {
		t.Errorf("more was gathered than the policy needs: %v", files)
	}
}

func TestRandomTreesSurviveSendingAndSaving(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	const count = 6
	loaded := 0
	for range 60 {
		tree := map[string]string{}
		dirs := make([]string, count)
		for i := range dirs {
			dirs[i] = []string{"a", "b"}[r.IntN(2)]
		}
		for i := range count {
			refs := []string{"baseline"}
			for j := range count {
				if j > i && r.IntN(2) == 0 || r.IntN(60) == 0 {
					ref := fmt.Sprintf("../%s/p%d.yaml", dirs[j], j)
					if j != i && dirs[i] == dirs[j] {
						ref = fmt.Sprintf([]string{"p%d", "n%d", "./p%d.yaml"}[r.IntN(3)], j)
					}
					refs = append(refs, ref)
				}
			}
			tree[fmt.Sprintf("%s/p%d.yaml", dirs[i], i)] = fmt.Sprintf("name: n%d\nextends: [%s]\n%s\nfiles: {deny: [/f%d]}",
				i, strings.Join(refs, ", "), []string{"", "mode: audit", "onBreach: freeze", "limits: {denials: 3}"}[r.IntN(4)], i)
		}
		inTree(t, tree)
		want, wantErr := Load(dirs[0] + "/p0.yaml")
		got, err := send(t, dirs[0]+"/p0.yaml", nil)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Fatalf("%v gives %v, want %v", tree, err, wantErr)
		}
		if err == nil {
			loaded++
			checkSame(t, got, want)
			checkSame(t, restored(t, want), want)
		}
	}
	if loaded < 20 || loaded == 60 {
		t.Errorf("%d of the trees were valid", loaded)
	}
}

func TestSentFilesExtendNames(t *testing.T) {
	inTree(t, map[string]string{
		"agent/base.yaml": "extends: [linux]\nfiles: {deny: [/agent]}", "agent/near.yaml": "files: {deny: [/far]}",
		"mine/base.yaml": "extends: [linux, base, near]", "mine/near.yaml": "files: {deny: [/near]}", "mine/lost.yaml": "\nextends: [gone]",
	})
	known := map[string]*Policy{"base": loadValid(t, "agent/base.yaml"), "near": loadValid(t, "agent/near.yaml"), "linux": loadValid(t, "linux")}
	names := func(name string) (*Policy, error) {
		if known[name] == nil {
			return nil, errors.New("unheard of")
		}
		return known[name], nil
	}
	p, err := send(t, "mine/base.yaml", names)
	if err != nil {
		t.Fatal(err)
	}
	if want := append(known["linux"].Rules(), "agent/base.yaml:3", "mine/near.yaml:2"); !slices.Equal(p.Rules(), want) {
		t.Errorf("the rules are %q, want %q", p.Rules(), want)
	}
	checkSame(t, restored(t, p), p)
	if _, err := send(t, "mine/lost.yaml", names); fmt.Sprint(err) != "mine/lost.yaml:3: extends: unheard of" {
		t.Errorf("got %v", err)
	}
}

func TestSentFileRefusals(t *testing.T) {
	inTree(t, map[string]string{"there.yaml": ""})
	huge := &api.PolicyFile{Path: "huge.yaml", Content: make([]byte, maxTotalBytes+1)}
	for want, files := range map[string][]*api.PolicyFile{
		"needs from 1 to 128 files, and 0":   nil,
		"needs from 1 to 128 files, and 129": make([]*api.PolicyFile, maxFiles+1),
		"can't be the path":                  {nil},
		"is given twice":                     {sentFile("p.yaml", ""), sentFile("p.yaml", "")},
		"together are larger":                {huge},
		`p.yaml:2: extends: can't read the policy "there.yaml": it wasn't sent`: {sentFile("p.yaml", "extends: [there.yaml]")},
		`p.yaml:2: extends: no policy is named "there"`:                         {sentFile("p.yaml", "extends: [there]")},
		"q.yaml:2: extends: the files form a cycle":                             {sentFile("p.yaml", "extends: [q]"), sentFile("q.yaml", "extends: [./p.yaml]")},
		`q.yaml:2: the policy has the unknown key "fils"`:                       {sentFile("p.yaml", "extends: [q]"), sentFile("q.yaml", "fils: {}")},
	} {
		if _, err := LoadFiles(files, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
