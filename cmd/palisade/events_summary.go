package main

import (
	"fmt"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/summary"
)

// What a summary's text has room for. Its JSON has everything.
const (
	summaryDenialLines = 28
	summaryNotices     = 5
	summarySuffixes    = 4
	summaryValueBytes  = 120
	summaryAdviceBytes = 400
)

// summarized is what events --summary prints.
type summarized struct {
	summary.Report
	// Earlier has the instances that had the ID before, and are left out; the last few of them.
	Earlier []string `json:"earlierInstances,omitempty"`
	// Skipped counts the events, selected or not, that the spool has discarded. It
	// is zero if one sandbox is summed up, and none of its events is missing.
	Skipped uint64 `json:"skipped"`
	// single is set if every event is one sandbox's.
	single bool
}

func showSummary(env *environment, format outputFormat, request *api.EventsRequest, read eventSource) error {
	result := summarized{single: len(request.Selector.Ids) == 1 || request.Instance != ""}
	var gathered summary.Summary
	var instance string
	var sequence sequences
	err := read(func(batch *api.EventsResponse) error {
		result.Skipped += batch.Skipped
		for _, event := range batch.Events {
			if next := event.Sandbox.GetInstance(); result.single && next != instance {
				if instance != "" && event.GetStarted() == nil {
					continue // a late word on an earlier one
				}
				if instance != "" {
					result.Earlier = append(result.Earlier[max(len(result.Earlier)-15, 0):], instance)
				}
				gathered, sequence, instance = summary.Summary{}, sequences{}, next
			}
			gathered.Add(event)
			sequence.add(event)
		}
		return nil
	})
	if err != nil {
		return err
	}
	result.Report = gathered.Report()
	if result.single && result.Events > 0 && !sequence.broken {
		result.Skipped = 0
	}
	return show(env, format, result)
}

// sequences tells whether any of a sandbox's events is missing before the last that was read.
type sequences struct {
	host, guest uint64
	broken      bool
}

func (s *sequences) add(event *api.Event) {
	last := &s.host
	if event.Source == api.Source_SOURCE_GUEST {
		last = &s.guest
	}
	s.broken = s.broken || event.Sequence != *last+1
	*last = event.Sequence
}

func (s summarized) text() string {
	var text []string
	switch {
	case s.Events == 0:
		text = append(text, "No stored event matches.")
	case len(s.Denials) == 0:
		text = append(text, fmt.Sprintf("No denial is among the %d events.", s.Events))
	}
	for i, d := range s.Denials {
		entry := s.describe(d)
		if len(text)+len(entry) > summaryDenialLines {
			text = append(text, fmt.Sprintf("... and %d more; -o json lists them", len(s.Denials)-i))
			break
		}
		text = append(text, entry...)
	}
	if rest := s.remarks(); len(rest) > 0 {
		text = append(append(text, ""), rest...)
	}
	return lines(text...)
}

func (s summarized) describe(d summary.Denial) []string {
	head := fmt.Sprintf("%-7s %s %s", d.Outcome, d.Access, shorten(d.Target))
	if d.OtherTargets > 0 {
		head += fmt.Sprintf(" and %d more", d.OtherTargets)
	}
	if len(d.Programs) > 0 {
		head += " by " + shorten(strings.Join(d.Programs, ", "))
	}
	if !s.single && d.Sandbox != "" {
		head += " in " + d.Sandbox
	}
	cause := d.Cause
	if d.Note != "" {
		cause += " (" + d.Note + ")"
	}
	entry := []string{head + times(d.Count) + ": " + cause}
	if len(d.AllowBy) > summaryAdviceBytes {
		return append(entry, "        the rule that would allow it is long; -o json has it")
	}
	if d.AllowBy != "" {
		entry = append(entry, "        in the policy:  "+d.AllowBy)
	}
	if d.Grant != "" {
		entry = append(entry, "        or for now:     "+d.Grant)
	}
	return entry
}

func (s summarized) remarks() (text []string) {
	for i, n := range s.Notices {
		if i == summaryNotices {
			text = append(text, fmt.Sprintf("... and %d more findings and changes", len(s.Notices)-i))
			break
		}
		if !s.single && n.Sandbox != "" {
			n.Text = n.Sandbox + ": " + n.Text
		}
		text = append(text, shorten(n.Text)+times(n.Count))
	}
	count := func(n uint64, what string) {
		if n > 0 {
			text = append(text, fmt.Sprintf("%s: %d", what, n))
		}
	}
	suffixes := s.SearchSuffixes[:min(len(s.SearchSuffixes), summarySuffixes)]
	if len(suffixes) < len(s.SearchSuffixes) {
		suffixes = append(suffixes[:len(suffixes):len(suffixes)], "...")
	}
	count(s.SearchMisses, "Misses under search suffixes ("+shorten(strings.Join(suffixes, ", "))+"), left out")
	count(s.Unlisted, "Denials of further targets, too many to keep")
	count(s.Lost, "Events that were lost, and may have been denials")
	count(s.Skipped, "Events that the spool has discarded, selected or not")
	if len(s.Earlier) > 0 {
		text = append(text, "An earlier sandbox had this ID; see it with --instance "+s.Earlier[len(s.Earlier)-1])
	}
	return text
}

func times(count uint64) string {
	if count < 2 {
		return ""
	}
	return fmt.Sprintf(", %d times", count)
}

func shorten(text string) string {
	if len(text) <= summaryValueBytes {
		return text
	}
	return strings.ToValidUTF8(text[:summaryValueBytes/2]+"..."+text[len(text)-summaryValueBytes/2:], "")
}
