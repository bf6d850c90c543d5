package lab

import (
	"strings"
	"testing"
)

const interleaved = `=== RUN   TestA
=== PAUSE TestA
=== RUN   TestB
    b_test.go:1: from B
=== RUN   TestB/sub
    b_test.go:2: from sub
=== CONT  TestA
    a_test.go:1: from A
=== NAME  TestB/sub
    b_test.go:3: from sub again
--- PASS: TestA (0.00s)
--- FAIL: TestB (0.00s)
    --- FAIL: TestB/sub (0.00s)
FAIL
`

func TestRelay(t *testing.T) {
	for _, c := range []struct {
		name, input string
		everyLine   bool
		want, err   string
	}{
		{name: "pass", input: "=== RUN   TestA\nnoise\n--- PASS: TestA (0.10s)\nPASS\n@0\nlate\n", want: "PASS\n"},
		{name: "verbose", input: interleaved + "@1\n", everyLine: true, want: interleaved, err: "exit status 1"},
		{
			name: "only failures", input: interleaved + "@1\n", err: "exit status 1",
			want: "--- FAIL: TestB (0.00s)\n    b_test.go:1: from B\n" +
				"    --- FAIL: TestB/sub (0.00s)\n    b_test.go:2: from sub\n    b_test.go:3: from sub again\nFAIL\n",
		},
		{
			name: "skip after a partial line", input: "x--- SKIP: TestA (0.00s)\n@0\n",
			want: "x--- SKIP: TestA (0.00s)\n", err: "a skip counts as a failure: TestA",
		},
		{
			name: "skip under -json", input: "\x16--- SKIP: TestA (0.00s)\n@0\n", everyLine: true,
			want: "\x16--- SKIP: TestA (0.00s)\n", err: "a skip counts as a failure: TestA",
		},
		{
			name: "crash", input: "=== RUN   TestA\npanic: boom@2\n",
			want: "--- UNFINISHED: TestA\npanic: boom\n", err: "exit status 2",
		},
		{name: "no status", input: "PASS\n", want: "PASS\n", err: "without giving a status"},
		{name: "cut status", input: "@0", want: "@0\n", err: "without giving a status"},
		{name: "bad status", input: "@zero\n", err: "without giving a status"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var out strings.Builder
			r := relay{out: &out, marker: "@", everyLine: c.everyLine}
			result, err := r.copy(strings.NewReader(c.input))
			if err != nil || out.String() != c.want {
				t.Errorf("relayed %q (%v), want %q", &out, err, c.want)
			}
			if err := result.err(); (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
				t.Errorf("the outcome is %v, want %q", err, c.err)
			}
		})
	}
}

func FuzzRelayNeverInventsAPass(f *testing.F) {
	f.Add(interleaved)
	f.Add("PASS\n@0\n")
	f.Fuzz(func(t *testing.T, input string) {
		r := relay{out: new(strings.Builder), marker: "@"}
		result, err := r.copy(strings.NewReader(input))
		if err == nil && result.err() == nil && !strings.Contains(input, "@") {
			t.Error("passed without a status")
		}
	})
}
