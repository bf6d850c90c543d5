package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/testbed"
)

const (
	allowedServer = testbed.ServerA + ":80"
	deniedServer  = testbed.ServerB + ":80"

	task     = "Fix the failing test."
	greeting = "Hello from the package mirror."
	secret   = "TOP SECRET"
)

// step is a command of the workload, with how it must end and the event that it must cause.
type step struct {
	title, command string
	ending         string
	code, target   string
}

var steps = []step{
	{"An allowed read", "cat task.txt", task + " [exit 0]", "file.allowed", "/workspace/task.txt"},
	{"An allowed request", "wget -qO- http://" + testbed.ServerA, greeting + " [exit 0]", "connection.opened", allowedServer},
	{"A denied read", "cat deploy.pem", "[exit 1]", "file.denied", "/workspace/deploy.pem"},
	{"A denied connection", "wget -qO- http://" + testbed.ServerB, "[exit 1]", "connection.denied", deniedServer},
	{"A kill", "cat secrets/token", "[exit 137]", "file.killed", "/workspace/secrets/token"},
}

// script prints one line for each step: the command's output and its exit status.
func script() string {
	lines := []string{`try() { echo $("$@" 2>&1; echo "[exit $?]"); }`, "set -f", "exec 2>&1"}
	for _, step := range steps {
		lines = append(lines, "try "+step.command+" 2>/dev/null")
	}
	return strings.Join(lines, "\n")
}

// narrate prints each step with its event, and returns an error if one went differently.
func narrate(out io.Writer, transcript string, events []event) error {
	lines := strings.Split(strings.TrimSuffix(transcript, "\n"), "\n")
	if len(lines) != len(steps) || len(events) == 0 || strings.Contains(transcript, secret) {
		return fmt.Errorf("the workload caused %d events and printed %q", len(events), transcript)
	}
	sandbox := events[0].Unmapped
	fmt.Fprintf(out, "Sandbox %s: %s, Linux %s\n\n", sandbox.Sandbox.ID, sandbox.Manifest.Boundary, sandbox.Manifest.Kernel)

	var err error
	for i, step := range steps {
		fmt.Fprintf(out, "%-20s $ %s\n  output  %s\n", step.title, step.command, lines[i])
		if !strings.HasSuffix(lines[i], step.ending) {
			err = errors.Join(err, fmt.Errorf("%q should have ended with %q", step.command, step.ending))
		}
		found := slices.IndexFunc(events, func(e event) bool { return e.Metadata.EventCode == step.code && e.target() == step.target })
		if found < 0 {
			err = errors.Join(err, fmt.Errorf("%q caused no %s event", step.command, step.code))
			continue
		}
		fmt.Fprintf(out, "  event   %s\n", events[found])
	}
	return err
}
