package policies

import (
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// A policy gets at most maxWarnings warnings about single rules, and at most
// maxComparisons pairs of its rules are compared to find them.
const (
	maxWarnings    = 20
	maxComparisons = 1_000_000
)

// perProcessLinks lead into /proc/self.
var perProcessLinks = []string{"/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/proc/mounts", "/proc/net", "/etc/mtab"}

func (p *Policy) findWarnings() []string {
	var warnings []string
	for _, name := range sectionNames {
		if p.sections[name].Present && p.sections[name].Audited {
			warnings = append(warnings, fmt.Sprintf("%s: %s is in audit mode, so its denials are reported but not carried out, except those of enforcing files that the policy extends", p.whereKey(name), name))
		}
	}
	files, exec := p.sections["files"], p.sections["exec"]
	switch {
	case exec.Allowlist && !files.Allowlist:
		warnings = append(warnings, p.whereKey("exec")+": files has no allowlist, so the workload may be able to write where exec.allow lets it run programs; add files.read and files.write")
	case !exec.Allowlist && slices.ContainsFunc(p.paths, func(r pathRule) bool { return r.kind == execDeny || r.kind == execKill }):
		warnings = append(warnings, p.whereKey("exec")+": exec has only denials, so a copy of a denied program runs under another name; add exec.allow, or put the program under files.deny")
	}
	ofRules := slices.Concat(p.writableProgramWarnings(), p.pathWarnings(), p.uninspectedWarnings())
	if extra := len(ofRules) - maxWarnings; extra > 0 {
		ofRules = append(ofRules[:maxWarnings], "more rules have warnings like these")
	}
	return append(warnings, ofRules...)
}

func (p *Policy) whereKey(path string) string {
	return p.keys[slices.IndexFunc(p.keys, func(k Key) bool { return k.Path == path })].Where
}

// writableProgramWarnings finds exec.allow rules that overlap a write grant.
func (p *Policy) writableProgramWarnings() []string {
	writes := slices.DeleteFunc(slices.Clone(p.paths), func(r pathRule) bool { return r.kind != filesWrite })
	protected := map[string]bool{}
	for _, r := range p.paths {
		if r.kind == filesReadOnly && !r.audited {
			protected[r.glob.String()] = true
		}
	}
	var warnings []string
	budget := maxComparisons
	for _, r := range p.paths {
		if r.kind != execAllow || protected[r.glob.String()] {
			continue
		}
		if budget -= len(writes); budget < 0 {
			return append(warnings, p.rules[r.index]+": from here on, exec.allow has too many rules to compare with files.write")
		}
		if i := slices.IndexFunc(writes, func(w pathRule) bool { return glob.MayOverlap(r.glob, w.glob) }); i >= 0 {
			warnings = append(warnings, fmt.Sprintf("%s: %q may be run and %q (%s) written, so the workload can run any program that it puts there",
				p.rules[r.index], r.text, writes[i].text, p.rules[writes[i].index]))
		}
	}
	return warnings
}

// pathWarnings finds rules that probably cover less than their author thinks.
func (p *Policy) pathWarnings() []string {
	denied := map[string]uint32{}
	for _, r := range slices.Backward(p.paths) {
		if (r.kind == filesDeny || r.kind == filesKill) && !r.audited {
			denied[r.glob.String()] = r.index
		}
	}
	var warnings []string
	for _, r := range p.paths {
		prefix, _ := r.glob.Split()
		isGrant := r.kind == filesRead || r.kind == filesWrite || r.kind == execAllow
		if denial, ok := denied[r.glob.String()]; ok && isGrant {
			warnings = append(warnings, fmt.Sprintf("%s: %q grants nothing, as %s denies the same paths", p.rules[r.index], r.text, p.rules[denial]))
		}
		if slices.ContainsFunc(perProcessLinks, func(link string) bool { return strings.HasPrefix(prefix+"/", link+"/") }) {
			warnings = append(warnings, fmt.Sprintf("%s: %q usually leads somewhere else for each process, and rules match where a link leads; name that place instead", p.rules[r.index], r.text))
		}
		if r.audited && !p.sections[r.section()].Audited {
			warnings = append(warnings, fmt.Sprintf("%s: %q is only reported, as its file is in audit mode; repeat it in an enforcing file to have it carried out", p.rules[r.index], r.text))
		}
	}
	return warnings
}

// section names the section that a rule is in.
func (r pathRule) section() string {
	switch r.kind {
	case execAllow, execDeny, execKill:
		return "exec"
	case traceIgnore:
		return "trace"
	}
	return "files"
}
