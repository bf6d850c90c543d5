package policies

import (
	"cmp"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// sectionNames lists the sections that have a mode.
var sectionNames = []string{"files", "exec", "syscalls", "egress", "ingress"}

// audits reports whether a section of l with that mode key is in audit mode.
func (l *layer) audits(section document.Mode) bool { return cmp.Or(section, l.Mode) == "audit" }

// section returns what l itself says of a section.
func (l *layer) section(name string) (present, grants bool, mode document.Mode) {
	switch {
	case name == "files" && l.Files != nil:
		return true, l.Files.Read != nil || l.Files.Write != nil, l.Files.Mode
	case name == "exec" && l.Exec != nil:
		return true, l.Exec.Allow != nil, l.Exec.Mode
	case name == "syscalls" && l.Syscalls != nil:
		return true, false, l.Syscalls.Mode
	case name == "egress" && l.Egress != nil:
		return true, true, l.Egress.Mode
	case name == "ingress" && l.Ingress != nil:
		return true, true, l.Ingress.Mode
	}
	return false, false, ""
}

// sectionMode returns the mode that l itself gives a section, if any.
func (l *layer) sectionMode(name string) document.Mode {
	if present, _, mode := l.section(name); present {
		return cmp.Or(mode, l.Mode, "enforce")
	}
	return l.Mode
}

// mergeSections finds the state of each section. A file that has the section,
// or a mode, sets the section's mode; any other takes the strictest of those
// that it extends.
func mergeSections(layers []*layer) map[string]SectionState {
	sections := map[string]SectionState{}
	for _, name := range sectionNames {
		state := SectionState{Allowlist: name == "egress" || name == "ingress"}
		mode := inherit(layers, func(l *layer) document.Mode {
			present, grants, _ := l.section(name)
			state.Present = state.Present || present
			state.Allowlist = state.Allowlist || grants
			return l.sectionMode(name)
		})
		state.Audited = mode == "audit"
		sections[name] = state
	}
	return sections
}
