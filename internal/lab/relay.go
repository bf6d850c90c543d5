package lab

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These are the lines that frame a test's output under -v. What a test prints
// without a newline comes before them.
var (
	testSpeaks = regexp.MustCompile(`=== (?:RUN|PAUSE|CONT|NAME) +(\S*)\n$`)
	testEnds   = regexp.MustCompile(`--- (PASS|FAIL|SKIP): (\S+)(?: \([0-9.]+s\))?\n$`)
)

// An outcome is what a test binary's output says about its run.
type outcome struct {
	finished bool
	status   int
	skipped  []string
}

func (o outcome) err() error {
	switch {
	case !o.finished:
		return errors.New("the lab host stopped without giving a status")
	case o.status != 0:
		return fmt.Errorf("exit status %d", o.status)
	case len(o.skipped) > 0:
		return fmt.Errorf("a skip counts as a failure: %s", strings.Join(o.skipped, ", "))
	}
	return nil
}

// A relay passes on a test binary's verbose output. Unless everyLine is set it
// leaves out the tests that pass, as a run without -v would.
type relay struct {
	out       io.Writer
	marker    string
	everyLine bool

	outcome outcome
	speaker string              // the test whose output is arriving
	held    map[string][]string // the output of tests that haven't ended
}

// copy reads up to the status, or the end of input.
func (r *relay) copy(input io.Reader) (outcome, error) {
	r.held = map[string][]string{}
	lines := bufio.NewReader(input)
	for more := true; more; {
		line, err := lines.ReadString('\n')
		more = err == nil
		if before, status, found := strings.Cut(line, r.marker); found && more {
			r.outcome.status, err = strconv.Atoi(strings.TrimSpace(status))
			r.outcome.finished = err == nil
			line, more = before, false
		}
		if line == "" {
			continue
		}
		if _, err := io.WriteString(r.out, r.filter(strings.TrimSuffix(line, "\n")+"\n")); err != nil {
			return r.outcome, err
		}
	}
	// What is still held was cut short, by a panic for instance.
	var rest string
	for _, name := range slices.Sorted(maps.Keys(r.held)) {
		rest += "--- UNFINISHED: " + name + "\n" + strings.Join(r.held[name], "")
	}
	_, err := io.WriteString(r.out, rest)
	return r.outcome, err
}

// filter takes one line and returns what to print now.
func (r *relay) filter(line string) string {
	end := testEnds.FindStringSubmatch(line)
	if end != nil && end[1] == "SKIP" {
		r.outcome.skipped = append(r.outcome.skipped, end[2])
	}
	if r.everyLine {
		return line
	}
	if end != nil {
		output := r.held[end[2]]
		delete(r.held, end[2])
		r.speaker = ""
		if end[1] == "PASS" {
			return ""
		}
		return line + strings.Join(output, "")
	}
	if speaks := testSpeaks.FindStringSubmatch(line); speaks != nil {
		r.speaker = speaks[1]
		if _, known := r.held[r.speaker]; !known && r.speaker != "" {
			r.held[r.speaker] = nil
		}
		return ""
	}
	if r.speaker == "" {
		return line
	}
	r.held[r.speaker] = append(r.held[r.speaker], line)
	return ""
}
