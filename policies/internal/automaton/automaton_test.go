package automaton

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
	"github.com/palisade-sandbox/palisade/policies/internal/wildcard"
)

func denials(globs ...string) ([]Rule, error) {
	var rules []Rule
	for i, text := range globs {
		g, err := glob.Parse(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, Rule{Glob: g, Index: uint32(i + 1), Effects: [...]Effect{Deny, Deny, Deny}})
	}
	return rules, nil
}

func TestFloatingDirectoriesDoNotDoubleTheStates(t *testing.T) {
	var globs []string
	for i := range 60 {
		globs = append(globs, fmt.Sprintf("**/dir%d/**", i))
	}
	rules, _ := denials(globs...)
	compiled, err := Compile(slices.Values(rules), Defaults{})
	if err != nil || len(compiled) > 20_000 {
		t.Fatalf("got %d cells and %v", len(compiled), err)
	}
	if d := compiled.Decide("/dir40/x/dir7/dir59", table.Read); d.Rule != 8 {
		t.Errorf("got %+v, want rule 8", d)
	}
}

// A state that lists a move for every byte has no use for its row, and cells
// with every label lie among those of other states.
func TestNamesWithEveryByte(t *testing.T) {
	rules, _ := denials("**/*.pem")
	paths := map[string]uint32{"/d/x.pem": 1, "/d/xy": 0, "/d": 0}
	for c := 1; c < 256; c++ {
		if name := "/d/" + string([]byte{byte(c), byte(c)}); c != '/' {
			paths[name], paths[name+"x"] = uint32(len(rules)+1), 0
			rules = append(rules, Rule{Glob: glob.Literal(name), Index: paths[name], Effects: rules[0].Effects})
		}
	}
	compiled, err := Compile(slices.Values(rules), Defaults{})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range paths {
		if got := compiled.Decide(name, table.Read); got.Rule != want {
			t.Errorf("%q is %+v, want rule %d", name, got, want)
		}
	}
}

func TestEquivalenceIsTheCoarsest(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		n, d := 1+r.Int32N(20), &dfa{starts: []int32{0}}
		for range n {
			other := r.Int32N(n)
			for _, label := range []byte("ab") {
				if r.IntN(4) == 0 {
					d.addMove(label, r.Int32N(n), other)
				}
			}
			d.addState(r.Int32N(5)/4, other)
		}
		want := d.outputs
		for range n {
			var signatures interner[[4]int32]
			refined := make([]int32, n)
			for s := range n {
				refined[s] = signatures.number([4]int32{want[s], want[d.next(s, 'a')], want[d.next(s, 'b')], want[d.others[s]]})
			}
			want = refined
		}
		var blocks interner[int32]
		got := d.equivalence(d.outputs)
		for s := range got {
			got[s] = blocks.number(got[s])
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v has the blocks %v, want %v", d, got, want)
		}
	}
}

func FuzzGlobs(f *testing.F) {
	f.Add("/a/**", "**/*.pem", "/a/b.pem")
	f.Add("/*/a*b*/**/c", `/x/\*\ y`, "/x/* y")
	f.Add("/", "/*", "/")
	f.Fuzz(func(t *testing.T, first, second, name string) {
		name = path.Clean("/" + strings.ReplaceAll(name, "\x00", ""))
		rules, err := denials(first, second)
		if err != nil || strings.Count(first+second, "*") > 12 {
			return
		}
		if again, err := glob.Parse(rules[0].Glob.String()); err != nil || again.String() != rules[0].Glob.String() {
			t.Errorf("%q is spelt %q, which reads as %q, %v", first, rules[0].Glob, again, err)
		}
		compiled, err := Compile(slices.Values(rules), Defaults{})
		if limit := new(LimitError); errors.As(err, &limit) {
			return
		}
		names := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
		want := 1 + slices.IndexFunc([]string{first, second}, func(text string) bool { return wildcard.New(text).Matches(names) })
		if got := compiled.Decide(name, table.Read); got.Rule != uint32(want) {
			t.Errorf("%q under %q and %q is %+v, want rule %d", name, first, second, got, want)
		}
	})
}
