package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// What follows puts the API's messages in words. Lines and columns make those safe to print.

func describeIdentity(s *api.Sandbox) string {
	return fmt.Sprintf("%s: policy %s, version %s", s.GetId(), s.GetPolicyName(), s.GetPolicyVersion())
}

func describeLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return commas(pairs)
}

func describeSelector(s *api.Selector) string {
	return strings.TrimSpace(commas(s.GetIds()) + " " + describeLabels(s.GetLabels()))
}

func describeCaller(c *api.Caller) string {
	if c == nil {
		return "the agent"
	}
	return cmp.Or(c.LoginUser, c.User, fmt.Sprint("uid ", c.Uid))
}

func describeGrant(g *api.Grant) string {
	what := g.GetLimit()
	if what == "" {
		what = g.GetHost() + g.GetCidr() + " " + cmp.Or(g.GetProtocol(), "tcp")
	}
	if len(g.GetPorts()) > 0 {
		what += " " + commas(g.Ports)
	}
	if g.GetPrivate() {
		what += " private"
	}
	return fmt.Sprintf("%s: %s until %s", g.GetId(), what, clock(g.GetExpires().AsTime()))
}

// controlRows gives a reason once, as several controls tend to share a long one.
func controlRows(manifest *api.Manifest) (rows [][]string) {
	firstWith := map[string]string{}
	for _, c := range manifest.GetControls() {
		state := enumWord(c.State, "CONTROL_STATE_")
		if c.Where == api.Source_SOURCE_GUEST {
			state += " in the guest"
		}
		if first, said := firstWith[c.Reason]; said {
			state += ": see " + first
		} else if c.Reason != "" {
			firstWith[c.Reason] = c.Name
			state += ": " + c.Reason
		}
		rows = append(rows, []string{"  " + c.Name, state})
	}
	return rows
}

func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(value.String(), prefix), "_", " "))
}

func clock(t time.Time) string { return t.Local().Format(time.RFC3339) }

func commas(words []string) string { return strings.Join(words, ",") }

func prefixed(prefix string, texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, prefix+text)
	}
	return all
}
