package policies

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

var (
	modeMeanings = map[document.Mode]string{"enforce": "denials are carried out", "audit": "denials are only reported"}
	riskMeanings = map[document.Risk]string{
		"low":    "any boundary will do",
		"medium": "needs a stronger boundary than a process",
		"high":   "needs a VM whose VMM is confined",
	}
	responseMeanings = map[document.Response]string{
		"alert": "a finding is reported", "isolate": "the sandbox's network is cut", "freeze": "the sandbox is frozen", "stop": "the sandbox is stopped",
	}
	detailMeanings = map[document.Detail]string{
		"denied":  "of file accesses, only denials are reported",
		"changes": "denials and changes to files are reported",
		"all":     "denials, changes to files and reads are reported",
	}
)

// narrator collects the statements of a merged policy that aren't rules.
type narrator struct {
	layers     []*layer
	statements []Statement
}

// say adds a statement. Its place is that of the first of keys that l has.
func (n *narrator) say(l *layer, value, meaning string, keys ...string) {
	n.sayAt(l.whereKey(keys...), keys[0], value, meaning)
}

func (n *narrator) sayAt(where, key, value, meaning string) {
	n.statements = append(n.statements, Statement{Key: key, Value: value, Meaning: meaning, Where: where})
}

func (l *layer) whereKey(paths ...string) string {
	for _, path := range paths {
		if l == nil {
			break
		}
		if i := slices.IndexFunc(l.keys, func(k document.Key) bool { return k.Path == path }); i >= 0 {
			return l.where(l.keys[i].Line)
		}
	}
	return "default"
}

// last returns the last layer that fits, or nil.
func (n *narrator) last(fits func(*layer) bool) *layer {
	for _, l := range slices.Backward(n.layers) {
		if fits(l) {
			return l
		}
	}
	return nil
}

// donor returns the layer that inherit took value from, or nil.
func donor[T ranked](layers []*layer, value T, own func(*layer) T) *layer {
	visible := map[*layer]bool{layers[len(layers)-1]: true}
	for _, l := range slices.Backward(layers) {
		switch {
		case visible[l] && own(l) == value:
			return l
		case visible[l] && own(l) == "":
			for _, parent := range l.parents {
				visible[parent] = true
			}
		}
	}
	return nil
}

// explainSettings describes all that isn't a rule, while the layers are at hand.
func (p *Policy) explainSettings(layers []*layer) []Statement {
	n, top, s := &narrator{layers: layers}, layers[len(layers)-1], p.settings
	n.say(top, string(top.APIVersion), "the version of the format", "apiVersion")
	n.say(top, p.name, "the policy's name in events", "name")
	for _, l := range slices.Backward(layers) {
		for _, entry := range l.Extends {
			n.sayAt(l.where(entry.Line), "extends", string(entry.Value), "its rules and settings are merged in")
		}
	}
	for _, label := range slices.Sorted(maps.Keys(s.Match)) {
		n.say(top, label+"="+string(s.Match[label]), "a discovered sandbox must have this label", "match")
	}
	if top.Mode != "" {
		n.say(top, string(top.Mode), modeMeanings[top.Mode]+", unless a section or an extended file's rule says otherwise", "mode")
	}
	n.say(n.last(func(l *layer) bool { return l.Risk == s.Risk }), string(s.Risk), riskMeanings[s.Risk], "risk")
	for _, name := range sectionNames {
		n.section(name, p.sections[name])
	}
	n.credentials(s.Credentials)
	n.devices(s.Devices)
	n.limits(s.Limits)
	n.say(donor(layers, s.OnBreach, func(l *layer) document.Response { return l.OnBreach }),
		string(s.OnBreach), "when a limit is hit, "+responseMeanings[s.OnBreach]+"; audit mode only alerts", "onBreach")
	n.say(donor(layers, s.OnSilence, func(l *layer) document.Response { return l.OnSilence }),
		string(s.OnSilence), "when a running guest's sensor goes quiet, "+responseMeanings[s.OnSilence]+"; audit mode only alerts", "onSilence")
	n.say(donor(layers, s.TraceFiles, func(l *layer) document.Detail { return l.Trace.Files }),
		string(s.TraceFiles), detailMeanings[s.TraceFiles], "trace.files")
	for _, l := range layers {
		if len(l.Trace.Syscalls) > 0 {
			n.say(l, joined(l.Trace.Syscalls), "these system calls are reported", "trace.syscalls")
		}
	}
	return n.statements
}

func (n *narrator) section(name string, state SectionState) {
	from := n.last(func(l *layer) bool {
		present, grants, _ := l.section(name)
		return present && grants == state.Allowlist
	})
	switch {
	case state.Present && state.Allowlist:
		n.say(from, "allowlist", "whatever it doesn't grant is denied", name)
	case state.Present:
		n.say(from, "only denials", "it denies nothing else", name)
	case state.Allowlist:
		n.say(nil, "absent", "every connection is denied", name)
	default:
		n.say(nil, "absent", "it denies nothing", name)
	}
	if !state.Present && name != "egress" {
		return
	}
	mode := document.Mode("enforce")
	if state.Audited {
		mode = "audit"
	}
	from = donor(n.layers, mode, func(l *layer) document.Mode { return l.sectionMode(name) })
	n.say(from, string(mode), modeMeanings[mode]+"; a rule keeps the mode of its own file", name+".mode", "mode")
}

func (n *narrator) credentials(merged map[document.Label]document.Credential) {
	for _, l := range n.layers {
		for _, item := range l.Credentials {
			c := merged[item.Value.Name]
			text := fmt.Sprintf("calls to http://%s.palisade.internal/ go to %s with the header %q; methods: %s; paths: %s",
				c.Name, c.URL, fmt.Sprintf("%s: %s", c.Header, strings.TrimSpace(fmt.Sprintf("%s <secret %s>", c.Scheme, c.Secret))),
				cmp.Or(joined(c.Methods), "any"), cmp.Or(joined(c.Paths), "any"))
			if c.Tools.Allow != nil || c.Tools.Approve != nil {
				text += fmt.Sprintf("; tools allowed: %s; tools that need approval: %s", cmp.Or(joined(c.Tools.Allow), "none"), cmp.Or(joined(c.Tools.Approve), "none"))
			}
			n.sayAt(l.where(item.Line), "credentials", string(c.Name), text)
		}
	}
}

func (n *narrator) devices(d document.Devices) {
	if len(d.VFIO) == 0 {
		n.say(n.last(func(l *layer) bool { return l.Devices.VFIO != nil }), "none", "no device may be passed through", "devices.vfio")
	}
	for _, l := range n.layers {
		if len(l.Devices.VFIO) > 0 {
			n.say(l, joined(l.Devices.VFIO), "these PCI devices may be passed through", "devices.vfio")
		}
	}
	if d.Max != 0 {
		n.say(n.last(func(l *layer) bool { return l.Devices.Max == d.Max }), fmt.Sprint(d.Max), "the most devices that the sandbox may hold", "devices.max")
	}
}

func (n *narrator) limits(merged document.Limits) {
	if merged == (document.Limits{}) {
		n.say(nil, "none", "the sandbox has no budget", "limits")
	}
	for _, limit := range []struct {
		key, meaning string
		of           func(document.Limits) string
	}{
		{"duration", "the longest running time", func(l document.Limits) string { return time.Duration(l.Duration).String() }},
		{"egressBytes", "the most bytes sent", func(l document.Limits) string { return fmt.Sprint(l.EgressBytes) }},
		{"processes", "the most processes", func(l document.Limits) string { return fmt.Sprint(l.Processes) }},
		{"denials", "the number of distinct denied targets that is a breach", func(l document.Limits) string { return fmt.Sprint(l.Denials) }},
		{"requests", "the most brokered calls", func(l document.Limits) string { return fmt.Sprint(l.Requests) }},
		{"repeats", "the most identical brokered calls in a row", func(l document.Limits) string { return fmt.Sprint(l.Repeats) }},
		{"tokens", "the most model tokens that brokered replies may report", func(l document.Limits) string { return fmt.Sprint(l.Tokens) }},
	} {
		if value := limit.of(merged); value != limit.of(document.Limits{}) {
			n.say(n.last(func(l *layer) bool { return limit.of(l.Limits) == value }), value, limit.meaning, "limits."+limit.key)
		}
	}
}

func joined[T ~string](list []T) string {
	texts := make([]string, len(list))
	for i, item := range list {
		texts[i] = string(item)
	}
	return strings.Join(texts, ", ")
}
