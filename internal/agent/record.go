package agent

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

// record is what should hold for a sandbox. It is kept in a note, so it lasts
// exactly as long as the rules do, and a full disk can't lose it. A record is
// immutable: a change makes a copy, and replaces the maps and slices that it edits.
type record struct {
	ID       string            `json:"id"`
	Instance string            `json:"instance"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Request is a digest of the request that attached it.
	Request string    `json:"request"`
	Started time.Time `json:"started"`
	// Cursor precedes its first event in the spool.
	Cursor uint64 `json:"cursor"`
	// Attached is set once its rules hold. A restart undoes an attach that didn't get so far.
	Attached bool `json:"attached"`
	// Ending is set once its end has begun. A restart finishes that.
	Ending api.EndCause `json:"ending,omitempty"`
	// Finished is set if its launcher ended it.
	Finished bool `json:"finished,omitempty"`

	PID       uint32          `json:"pid,omitempty"`
	Cgroup    string          `json:"cgroup,omitempty"`
	Workload  workload.Record `json:"workload"`
	Launch    *launch         `json:"launch,omitempty"`
	Links     []link          `json:"links,omitempty"`
	NoLink    string          `json:"noLink,omitempty"` // why it has none
	Resolvers []netip.Addr    `json:"resolvers,omitempty"`
	// NoResolver is set if Resolvers holds only the gateway, where nothing answers.
	NoResolver bool `json:"noResolver,omitempty"`
	// DNS are the resolvers that were asked for, for a first link that comes later.
	DNS []string `json:"dns,omitempty"`

	VM    *machine           `json:"vm,omitempty"`
	Guest table.GuestChannel `json:"guest,omitzero"`
	// Guarded is set once the guest's sensor has taken a policy, and Silent from when its silence was answered until it is heard.
	Guarded bool             `json:"guarded,omitempty"`
	Silent  bool             `json:"silent,omitempty"`
	Devices []*api.PciDevice `json:"devices,omitempty"`
	// StartedVM is set if its attach booted or resumed its VM.
	StartedVM bool `json:"startedVM,omitempty"`
	// Refused has the ways in which its running VM was last found not to meet its policy.
	// Halted is set while nothing but that has frozen it.
	Refused []string `json:"refused,omitempty"`
	Halted  bool     `json:"halted,omitempty"`
	// Discovered is set if the agent attached it, and Superseded if an orchestrator then did.
	Discovered bool `json:"discovered,omitempty"`
	Superseded bool `json:"superseded,omitempty"`

	Boundary     string `json:"boundary"`
	AcceptWeaker bool   `json:"acceptWeaker,omitempty"`
	Kernel       string `json:"kernel,omitempty"`
	NoLSM        string `json:"noLSM,omitempty"` // why no task programs confine it

	// Policy names the note that holds its policy. Previous names the one before,
	// which records that are still in a ring may cite.
	Policy           string `json:"policy"`
	Previous         string `json:"previous,omitempty"`
	policy, previous *bundle
	// Follows is the name in the policy directory whose changes it takes.
	Follows string  `json:"follows,omitempty"`
	Grants  []grant `json:"grants,omitempty"` // by their expiry
	Granted int     `json:"granted,omitempty"`

	// Change is the latest that an event tells of.
	Change *change `json:"change,omitempty"`

	// Populated is set once it has had a process.
	Populated bool   `json:"populated,omitempty"`
	Frozen    bool   `json:"frozen,omitempty"`
	Isolated  bool   `json:"isolated,omitempty"`
	Stopped   string `json:"stopped,omitempty"` // why
	// Froze is set from before the agent freezes its processes until it has thawed them.
	Froze bool `json:"froze,omitempty"`
	// Paused is the same for asking its VMM to pause.
	Paused bool `json:"paused,omitempty"`
	// HoldsMet has the serial numbers of the holds that it has been subjected to, or released from.
	HoldsMet []int64 `json:"holdsMet,omitempty"`

	// Ran is its running time before Since, when it started or last thawed.
	Ran   time.Duration `json:"ran,omitempty"`
	Since table.Instant `json:"since"`
	// Carried gives, for bytes and denials, what the sandbox had used whose snapshot it was restored from.
	Carried map[string]uint64 `json:"carried,omitempty"`
	// Breached gives, for each limit whose breach was answered, its value at the time.
	Breached map[string]uint64 `json:"breached,omitempty"`
	// ProcessLimitSet is when that limit last changed. Earlier refusals don't breach it.
	ProcessLimitSet time.Time `json:"processLimitSet,omitzero"`
}

// launch is what the record keeps of api.Launch.
type launch struct {
	Holder    workload.Record `json:"holder"`
	Workspace string          `json:"workspace,omitempty"`
	Uncovered []string        `json:"uncovered,omitempty"`
	AsRoot    bool            `json:"asRoot,omitempty"`
}

// link is one of a sandbox's links.
type link struct {
	Place network.LinkRecord `json:"place"`
	Spec  *api.LinkSpec      `json:"spec"`
}

// The kinds of note. A sandbox's are followed by its number, and a policy's by its digest.
const (
	recordNote = "sandbox-"
	pathsNote  = "paths-"
	olderNote  = "older-"
	policyNote = "policy-"
	holdsNote  = "holds"
)

// sandboxNotes are the kinds that go with their sandbox, the record last.
var sandboxNotes = []string{olderNote, pathsNote, recordNote}

func noteName(kind string, number uint32) string { return fmt.Sprint(kind, number) }

func (r *record) identity() *api.Sandbox {
	return &api.Sandbox{Id: r.ID, Instance: r.Instance, Labels: r.Labels, PolicyName: r.policy.Name(), PolicyVersion: r.policy.Version()}
}

func (r *record) hasGuest() bool { return r.Guest.Kind != "" }

func samePlace(a, b network.LinkRecord) bool { return a.Cookie == b.Cookie && a.Index == b.Index }

func (r *record) hasLink(place network.LinkRecord) bool {
	return slices.ContainsFunc(r.Links, func(l link) bool { return samePlace(l.Place, place) })
}

// hasTapsWithoutVM reports whether its links are all taps, although it isn't known to be a VM.
func (r *record) hasTapsWithoutVM() bool {
	return r.VM == nil && len(r.Links) > 0 && !slices.ContainsFunc(r.Links, func(l link) bool { return l.Place.Kind == "veth" })
}

// onHost reports whether this kernel's task programs confine it.
func (r *record) onHost() bool { return r.VM == nil && r.NoLSM == "" }

// hasMembers reports whether they confine it, or its VMM.
func (r *record) hasMembers() bool { return r.noHostLSM() == "" }

// noHostLSM says why they don't.
func (r *record) noHostLSM() string {
	if r.VM != nil {
		return r.VM.Unconfined
	}
	return r.NoLSM
}

// runningTime leaves out the time that it was frozen.
func (r *record) runningTime(now table.Instant) time.Duration {
	if r.Frozen {
		return r.Ran
	}
	return r.Ran + now.Sub(r.Since)
}

func (r *record) setFrozen(frozen bool) {
	now := table.Now()
	r.Ran, r.Since, r.Frozen = r.runningTime(now), now, frozen
}
