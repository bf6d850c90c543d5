// Package redact takes secrets out of events. docs/redaction.md says which.
package redact

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// Redactor replaces each secret with "[redacted:KIND]". It is safe for concurrent use.
type Redactor struct {
	builtin  bool
	patterns []pattern
}

type pattern struct {
	name string
	*regexp.Regexp
}

// New returns a redactor with the built-in rules, if builtin is set, and with patterns by their names.
// If a pattern has groups, only the first is secret.
func New(builtin bool, patterns map[string]*regexp.Regexp) *Redactor {
	r := &Redactor{builtin: builtin}
	for _, name := range slices.Sorted(maps.Keys(patterns)) {
		r.patterns = append(r.patterns, pattern{name, patterns[name]})
	}
	return r
}

// maxGrowth is how much longer redaction may make a value, or all of a command's arguments. The rest is cut,
// or a command of many short secrets would make an event too large to store.
const maxGrowth = 1024

// pass is the redaction of one event.
type pass struct {
	*Redactor
	cut bool
}

// Event redacts an event, whose fields it replaces. It writes into none of their bytes.
func (r *Redactor) Event(event *api.Event) {
	p := pass{Redactor: r}
	p.process(event.Process)
	p.body(event)
	event.Truncated = event.Truncated || p.cut
}

func (r *pass) body(event *api.Event) {
	switch body := event.GetBody().(type) {
	case *api.Event_Exec:
		if exec := body.Exec; exec != nil {
			exec.Path, exec.Cwd, exec.Argv = r.name(exec.Path), r.name(exec.Cwd), r.arguments(exec.Argv)
		}
	case *api.Event_File:
		if file := body.File; file != nil {
			file.Path, file.NewPath = r.name(file.Path), r.name(file.NewPath)
		}
	case *api.Event_Lookup:
		if lookup := body.Lookup; lookup != nil {
			lookup.Name = r.name(lookup.Name)
		}
	case *api.Event_Connection:
		if to := body.Connection.GetDestination(); to != nil {
			to.Hostname = r.name(to.Hostname)
		}
	case *api.Event_Change:
		if change := body.Change; change != nil {
			change.Reason, change.Detail = r.prose(change.Reason), r.prose(change.Detail)
		}
	case *api.Event_Finding:
		if finding := body.Finding; finding != nil {
			finding.Detail = r.prose(finding.Detail)
		}
	}
}

// Process redacts a process, which may be nil, but not its ancestors.
func (r *Redactor) Process(p *api.Process) { (&pass{Redactor: r}).process(p) }

func (r *pass) process(p *api.Process) {
	if p != nil {
		p.Path, p.Cwd, p.Argv = r.name(p.Path), r.name(p.Cwd), r.arguments(p.Argv)
	}
}

// span is a secret's place in a text.
type span struct {
	from, to int
	kind     string
}

// name redacts what is known by its form alone.
func (r *pass) name(text []byte) []byte {
	clean := replace(text, r.forms(nil, text))
	if most := len(text) + maxGrowth; len(clean) > most {
		clean, r.cut = clean[:most], true
	}
	return clean
}

// prose also redacts the passwords of URLs. A sentence's other words say too little of what follows them.
func (r *Redactor) prose(text string) string {
	secrets := r.forms(nil, []byte(text))
	if r.builtin {
		secrets = findURLPasswords(secrets, []byte(text))
	}
	return string(replace([]byte(text), secrets))
}

func (r *Redactor) forms(secrets []span, text []byte) []span {
	if len(text) == 0 {
		return secrets
	}
	if r.builtin {
		secrets = findTokens(secrets, text)
	}
	for _, p := range r.patterns {
		for _, match := range p.FindAllSubmatchIndex(text, -1) {
			if len(match) > 2 && match[2] >= 0 {
				match = match[2:]
			}
			secrets = append(secrets, span{match[0], match[1], p.name})
		}
	}
	return secrets
}

func (r *pass) arguments(argv [][]byte) [][]byte {
	var line commandLine
	clean, own, growth := argv, false, 0
	for i, arg := range argv {
		secrets := r.forms(nil, arg)
		if r.builtin {
			secrets = line.find(findURLPasswords(secrets, arg), arg)
		}
		if len(secrets) == 0 {
			continue
		}
		if !own {
			clean, own = slices.Clone(argv), true
		}
		clean[i] = replace(arg, secrets)
		growth += len(clean[i]) - len(arg)
	}
	for growth > maxGrowth {
		last := len(clean) - 1
		if r.cut = true; len(clean[last]) > growth-maxGrowth {
			clean[last] = slices.Clone(clean[last][:len(clean[last])-(growth-maxGrowth)])
			break
		}
		clean, growth = clean[:last], growth-len(clean[last])
	}
	return clean
}

// replace returns text itself if it has no secret. Secrets that overlap become one, of the first's kind.
func replace(text []byte, secrets []span) []byte {
	if len(secrets) == 0 {
		return text
	}
	slices.SortStableFunc(secrets, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	var clean []byte
	done := 0
	for _, s := range secrets {
		if s.from >= s.to {
			continue
		}
		if s.from > done || clean == nil {
			clean = append(append(append(append(clean, text[done:s.from]...), "[redacted:"...), s.kind...), ']')
		}
		done = max(done, s.to)
	}
	return append(clean, text[done:]...)
}
