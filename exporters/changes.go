package exporters

import "github.com/palisade-sandbox/palisade/api"

// The activities of OCSF's Application Lifecycle.
var (
	removing  = activity{2, "Remove"}
	starting  = activity{3, "Start"}
	stopping  = activity{4, "Stop"}
	enabling  = activity{6, "Enable"}
	disabling = activity{7, "Disable"}
	updating  = activity{8, "Update"}
)

// changeType is how a kind of change is published.
type changeType struct {
	subject, what string // the halves of its event code
	activity      activity
	severity      int64
}

// changeTypes leaves Start and Stop of a sandbox to its first and last events,
// so that counting those counts sandboxes.
var changeTypes = map[api.ChangeKind]changeType{
	api.ChangeKind_CHANGE_KIND_UPDATE:      {"sandbox", "updated", updating, informational},
	api.ChangeKind_CHANGE_KIND_MANIFEST:    {"sandbox", "reconfigured", updating, informational},
	api.ChangeKind_CHANGE_KIND_DETACH:      {"sandbox", "detached", removing, low},
	api.ChangeKind_CHANGE_KIND_STOP:        {"sandbox", "stopped", disabling, low},
	api.ChangeKind_CHANGE_KIND_FREEZE:      {"sandbox", "frozen", disabling, low},
	api.ChangeKind_CHANGE_KIND_ISOLATE:     {"sandbox", "isolated", disabling, low},
	api.ChangeKind_CHANGE_KIND_RELEASE:     {"sandbox", "released", enabling, low},
	api.ChangeKind_CHANGE_KIND_GRANT:       {"grant", "given", updating, low},
	api.ChangeKind_CHANGE_KIND_REVOKE:      {"grant", "revoked", updating, informational},
	api.ChangeKind_CHANGE_KIND_EXPIRE:      {"grant", "expired", updating, informational},
	api.ChangeKind_CHANGE_KIND_HOLD:        {"hold", "placed", updating, low},
	api.ChangeKind_CHANGE_KIND_HOLD_LIFTED: {"hold", "lifted", updating, low},
	api.ChangeKind_CHANGE_KIND_AGENT_START: {"agent", "started", starting, informational},
	api.ChangeKind_CHANGE_KIND_AGENT_STOP:  {"agent", "stopped", stopping, informational},
	api.ChangeKind_CHANGE_KIND_HEARTBEAT:   {"agent", "heartbeat", activity{99, "Heartbeat"}, informational},
	api.ChangeKind_CHANGE_KIND_UNLOAD:      {"agent", "unloaded", removing, medium},
}

func typeOf(change *api.Change) changeType {
	if known, ok := changeTypes[change.GetKind()]; ok {
		return known
	}
	return changeType{"change", "unknown", activity{0, "Unknown"}, informational}
}

// callerOf returns who asked for what an event reports, or nil.
func callerOf(event *api.Event) *api.Caller {
	if change := event.GetChange(); change != nil {
		return change.Caller
	}
	return event.GetStarted().GetCaller()
}
