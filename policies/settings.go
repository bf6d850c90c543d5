package policies

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// settings is the part of a merged policy that isn't rules, with defaults
// filled in and lists sorted.
type settings struct {
	Match               map[string]document.Text
	Risk                document.Risk
	Credentials         map[document.Label]document.Credential
	Devices             document.Devices
	Limits              document.Limits
	OnBreach, OnSilence document.Response
	TraceFiles          document.Detail
	TraceSyscalls       []document.Syscall
}

func mergeSettings(layers []*layer) (settings, error) {
	s := settings{
		Match:       layers[len(layers)-1].Match,
		Risk:        "low",
		Credentials: map[document.Label]document.Credential{},
		OnBreach:    cmp.Or(inherit(layers, func(l *layer) document.Response { return l.OnBreach }), "stop"),
		OnSilence:   cmp.Or(inherit(layers, func(l *layer) document.Response { return l.OnSilence }), "isolate"),
		TraceFiles:  cmp.Or(inherit(layers, func(l *layer) document.Detail { return l.Trace.Files }), "changes"),
	}
	declared := map[document.Label]string{}
	for _, l := range layers {
		s.Risk = strongest(s.Risk, l.Risk)
		s.TraceSyscalls = append(s.TraceSyscalls, l.Trace.Syscalls...)
		s.Devices.VFIO = append(s.Devices.VFIO, l.Devices.VFIO...)
		lower(&s.Devices.Max, l.Devices.Max)
		lower(&s.Limits.Duration, l.Limits.Duration)
		lower(&s.Limits.EgressBytes, l.Limits.EgressBytes)
		lower(&s.Limits.Processes, l.Limits.Processes)
		lower(&s.Limits.Denials, l.Limits.Denials)
		lower(&s.Limits.Requests, l.Limits.Requests)
		lower(&s.Limits.Repeats, l.Limits.Repeats)
		lower(&s.Limits.Tokens, l.Limits.Tokens)
		for _, item := range l.Credentials {
			c := item.Value
			if first, ok := declared[c.Name]; ok {
				return s, fmt.Errorf("%s: credentials: the name %q is taken at %s; rename or remove one", l.where(item.Line), c.Name, first)
			}
			c.Methods, c.Paths = sortedSet(c.Methods), sortedSet(c.Paths)
			c.Tools.Allow, c.Tools.Approve = sortedSet(c.Tools.Allow), sortedSet(c.Tools.Approve)
			declared[c.Name], s.Credentials[c.Name] = l.where(item.Line), c
		}
	}
	s.TraceSyscalls, s.Devices.VFIO = sortedSet(s.TraceSyscalls), sortedSet(s.Devices.VFIO)
	return s, nil
}

// ranked is a string whose choices run from the weakest to the strongest.
type ranked interface {
	~string
	Choices() []string
}

// inherit returns the last layer's value. That is its own if it has one, and
// otherwise the strongest value of the layers that it extends.
func inherit[T ranked](layers []*layer, own func(*layer) T) T {
	values := map[*layer]T{}
	for _, l := range layers {
		var inherited T
		for _, parent := range l.parents {
			inherited = strongest(inherited, values[parent])
		}
		values[l] = cmp.Or(own(l), inherited)
	}
	return values[layers[len(layers)-1]]
}

func strongest[T ranked](a, b T) T {
	if slices.Index(a.Choices(), string(b)) > slices.Index(a.Choices(), string(a)) {
		return b
	}
	return a
}

// lower takes the lower of two limits, where zero is none.
func lower[T ~int64 | ~uint64](limit *T, other T) {
	if other != 0 && (*limit == 0 || other < *limit) {
		*limit = other
	}
}

// sortedSet returns a sorted copy of list, without what repeats.
func sortedSet[T cmp.Ordered](list []T) []T {
	list = slices.Clone(list)
	slices.Sort(list)
	return slices.Compact(list)
}
