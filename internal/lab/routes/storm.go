package routes

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// Storm has eight processes try a denied open at once, between allowed opens and changes.
func (target Target) Storm(t *testing.T) {
	t.Helper()
	const processes, rounds = 8, 60
	// The paths are long, so that a task is often preempted in the middle of a decision.
	dir := target.Root + "/work" + deep
	policy := strings.ReplaceAll(strings.Replace(jail, "trace:\n", "trace:\n  files: denied\n", 1), "$R", target.Root)
	output, events := target.Run(t, policy, "",
		target.Root+"/bin/actor", "storm", strconv.Itoa(processes), strconv.Itoa(rounds), dir+"/file", dir+"/key.pem")
	if want := fmt.Sprintf("0 denied opens got through, 0 allowed ones failed, in %d rounds\n", processes*rounds); output != want {
		t.Errorf("got %q, want %q", output, want)
	}
	var denials uint64
	for _, event := range events {
		if event.ActionID != 2 {
			continue
		}
		if subject(event) != "read "+dir+"/key.pem" {
			t.Fatalf("a denial names another file: %s", event)
		}
		denials += max(event.Count, 1)
	}
	if denials != processes*rounds {
		t.Errorf("%d denials were reported, want %d", denials, processes*rounds)
	}
}
