// Package summary condenses events into what was denied, why, and what would allow it.
package summary

import (
	"cmp"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/denials"
)

// What a Summary keeps. Beyond these it only counts, or forgets.
const (
	// maxGroups holds for each kind, so that a flood of one hides none of another.
	maxGroups    = 1024
	maxNames     = 8192
	maxSandboxes = 4096
	maxPrograms  = 3
)

// Summary gathers events in bounded memory. The zero value is ready.
type Summary struct {
	groups    map[groupKey]*group
	perKind   [kinds]int
	unlisted  uint64
	names     map[string]bool     // that were looked up; true if allowed
	sandboxes map[string]*sandbox // by instance
	notices   notices
	events    uint64
	lost      uint64
}

// sandbox is what bears on advice.
type sandbox struct {
	id    string
	ended bool
	// noExecSection is set if the policy is known to have no exec section.
	noExecSection bool
}

type groupKey struct {
	target, rule string
	reason       api.Reason
	outcome      outcome
}

// group is the denials of one target for one cause.
type group struct {
	groupKey
	access
	count    uint64
	programs []string
	// sandbox is nil if there were several.
	sandbox *sandbox
	// order is the group's place among the first sightings.
	order int
}

// outcome is what became of an action, the gravest first.
type outcome int

const (
	killed outcome = iota
	denied
	audited
)

func outcomeOf(v *api.Verdict) outcome {
	switch {
	case v.Audited:
		return audited
	case v.Action == api.Action_ACTION_KILL && v.Reason != api.Reason_REASON_KILL_FAILED:
		return killed
	}
	return denied
}

// Add takes the next event. It needs those that aren't denials too.
func (s *Summary) Add(e *api.Event) {
	if s.groups == nil {
		s.groups, s.names, s.sandboxes = map[groupKey]*group{}, map[string]bool{}, map[string]*sandbox{}
	}
	s.events++
	owner := s.sandboxOf(e)
	s.lost += e.GetFinding().GetLost()
	s.notices.add(e)
	target, isDenial := denials.Target(e)
	if name := string(e.GetLookup().GetName()); name != "" && len(s.names) < maxNames {
		s.names[name] = s.names[name] || !isDenial
	}
	// An audited flow was counted when it opened.
	if !isDenial || e.Verdict.Audited && e.GetConnection().GetState() == api.ConnectionState_CONNECTION_STATE_CLOSED {
		return
	}
	key := groupKey{target, e.Verdict.Rule, e.Verdict.Reason, outcomeOf(e.Verdict)}
	g := s.groups[key]
	if g == nil {
		g = &group{groupKey: key, access: accessOf(e), sandbox: owner, order: len(s.groups)}
		if s.perKind[g.kind] >= maxGroups {
			s.unlisted += max(e.Count, 1)
			return
		}
		s.perKind[g.kind]++
		s.groups[key] = g
	}
	var programs []string
	if name := programOf(e.Process); name != "" {
		programs = []string{name}
	}
	g.absorb(max(e.Count, 1), programs, owner)
}

func (g *group) absorb(count uint64, programs []string, owner *sandbox) {
	g.count += count
	for _, name := range programs {
		if len(g.programs) < maxPrograms && !slices.Contains(g.programs, name) {
			g.programs = append(g.programs, name)
		}
	}
	if g.sandbox != owner {
		g.sandbox = nil
	}
}

func (s *Summary) sandboxOf(e *api.Event) *sandbox {
	if e.Sandbox == nil {
		return nil
	}
	instance := e.Sandbox.Id + "/" + e.Sandbox.Instance
	found := s.sandboxes[instance]
	if found == nil {
		if len(s.sandboxes) >= maxSandboxes {
			return nil
		}
		found = &sandbox{id: e.Sandbox.Id}
		s.sandboxes[instance] = found
	}
	found.ended = found.ended || e.GetEnded() != nil
	for _, control := range e.GetStarted().GetManifest().GetControls() {
		if control.Name == "exec" {
			found.noExecSection = control.State == api.ControlState_CONTROL_STATE_NOT_REQUESTED
		}
	}
	if e.GetChange().GetKind() == api.ChangeKind_CHANGE_KIND_UPDATE {
		found.noExecSection = false
	}
	return found
}

// programOf prefers a task's own name, which for a script is not its interpreter's.
func programOf(p *api.Process) string {
	path := string(p.GetPath())
	if name := cmp.Or(string(p.GetName()), path[strings.LastIndexByte(path, '/')+1:]); name != "" {
		return shown(name)
	}
	return ""
}
