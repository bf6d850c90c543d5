package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// Statement is one thing that a merged policy says.
type Statement struct {
	// Key is a path such as "files.deny" or "limits.duration".
	Key string `json:"key"`
	// Value is the rule or the setting, in its usual spelling.
	Value string `json:"value"`
	// Meaning says in words what it does.
	Meaning string `json:"meaning"`
	// Where is the FILE:LINE that it comes from, or "default".
	Where string `json:"where"`
	// Audited is set on a denial that is only reported.
	Audited bool `json:"audited"`
}

// statementOrder has the top-level keys as Explain lists them.
var statementOrder = strings.Fields("apiVersion name extends match mode risk files exec syscalls egress ingress credentials devices limits onBreach onSilence trace")

// Explain lists every setting and rule that is in force after merging, section by section.
func (p *Policy) Explain() []Statement {
	all := slices.Concat(p.statements, p.RuleStatements()[1:])
	place := func(s Statement) int {
		section, _, _ := strings.Cut(s.Key, ".")
		return slices.Index(statementOrder, section)
	}
	slices.SortStableFunc(all, func(a, b Statement) int { return cmp.Compare(place(a), place(b)) })
	return all
}

var pathMeanings = [pathKinds]struct{ key, meaning string }{
	filesRead:     {"files.read", "may be read"},
	filesWrite:    {"files.write", "may be read and written"},
	filesReadOnly: {"files.readOnly", "may not be written"},
	filesDeny:     {"files.deny", "may not be read, written or run"},
	filesKill:     {"files.kill", "a process that reads, writes or runs it is killed"},
	execAllow:     {"exec.allow", "may be run and read"},
	execDeny:      {"exec.deny", "may not be run"},
	execKill:      {"exec.kill", "a process that runs it is killed"},
	traceIgnore:   {"trace.ignore", "allowed reads and writes aren't reported"},
}

// RuleStatements describes each rule by its index, as Rules locates it.
func (p *Policy) RuleStatements() []Statement {
	all := make([]Statement, len(p.rules))
	for _, r := range p.paths {
		all[r.index] = Statement{Key: pathMeanings[r.kind].key, Value: r.text, Meaning: pathMeanings[r.kind].meaning, Audited: r.audited}
	}
	for _, r := range p.operations {
		s := Statement{Key: "syscalls.deny", Value: table.OperationNames[r.operation], Meaning: "fails with EPERM", Audited: r.audited}
		if r.action == table.Kill {
			s.Key, s.Meaning = "syscalls.kill", "a process that tries it is killed"
		}
		all[r.index] = s
	}
	for _, r := range p.egress {
		all[r.index] = r.statement("egress", "be reached")
	}
	for _, r := range p.ingress {
		all[r.index] = r.statement("ingress", "connect to the sandbox")
	}
	for _, r := range p.proxies {
		all[r.index] = Statement{Key: "egress.proxies", Value: r.address.String(), Meaning: "a flow there must open with CONNECT, whose target is judged"}
	}
	for i := range all {
		all[i].Where = p.rules[i]
	}
	return all
}

func (r netRule) statement(section, verb string) Statement {
	s := Statement{Key: section + ".allow", Meaning: "may " + verb, Audited: r.audited}
	if r.deny {
		s.Key, s.Meaning = section+".deny", "may not "+verb
	}
	fields := []string{fmt.Sprintf("host: %q", r.host)}
	if r.host == "" {
		fields[0] = fmt.Sprintf("cidr: %q", r.cidr)
	}
	var ports []string
	for _, span := range r.ports {
		text := fmt.Sprint(span.first)
		if span.last != span.first {
			text += fmt.Sprint("-", span.last)
		}
		ports = append(ports, text)
	}
	if ports != nil {
		fields = append(fields, "ports: ["+strings.Join(ports, ", ")+"]")
	} else if r.protocol != "icmp" {
		s.Meaning += " on any port"
	}
	if r.protocol != "" {
		fields = append(fields, "protocol: "+r.protocol)
	}
	if r.inspect != "" {
		fields = append(fields, "inspect: "+r.inspect)
	}
	if r.private {
		fields, s.Meaning = append(fields, "private: true"), s.Meaning+", at a private address too"
	}
	s.Value = "{" + strings.Join(fields, ", ") + "}"
	if !r.deny {
		s.Meaning += r.describeInspection()
	}
	return s
}

func (r netRule) describeInspection() string {
	openings := map[string]string{"tls": "ClientHello", "http": "request"}
	if opening, ok := openings[r.inspect]; ok {
		return "; the first " + opening + " must carry an allowed name"
	}
	text := ""
	for _, port := range []uint16{80, 443} {
		if opening, ok := openings[r.inspection(port)]; ok && r.coversService(table.Flow{Transport: table.TCP, Port: port}) {
			text += fmt.Sprintf("; on %d the first %s must carry an allowed name", port, opening)
		}
	}
	return text
}

// GlobFor returns the narrowest glob that matches a clean, absolute path. It
// has a * for what no rule can spell, such as an invisible character.
func GlobFor(path string) string {
	g := glob.Literal(path)
	for i, name := range strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) {
		spelt := strings.Map(func(r rune) rune {
			if r == utf8.RuneError || !unicode.IsPrint(r) {
				return 0
			}
			return r
		}, name)
		for strings.Contains(spelt, "\x00\x00") {
			spelt = strings.ReplaceAll(spelt, "\x00\x00", "\x00")
		}
		if i == 1 && strings.HasPrefix(path, "/proc/") && (name == "self" || name == "thread-self") {
			spelt = "\x00"
		}
		g[i].Pieces = strings.Split(spelt, "\x00")
	}
	return g.String()
}
