package exporters

import "github.com/palisade-sandbox/palisade/api"

// class is an OCSF event class.
type class struct {
	uid  int64
	name string
}

// activity is one of a class's activities.
type activity struct {
	id   int64
	name string
}

// OCSF's severities.
const (
	informational = 1
	low           = 2
	medium        = 3
	high          = 4
	critical      = 5
)

// classify places an event, which must have a body, in OCSF.
func classify(event *api.Event) (class, activity) {
	switch body := event.Body.(type) {
	case *api.Event_Exec:
		return class{1007, "Process Activity"}, activity{1, "Launch"}
	case *api.Event_Exit:
		return class{1007, "Process Activity"}, activity{2, "Terminate"}
	case *api.Event_File:
		return class{1001, "File System Activity"}, fileActivity(body.File.GetOperation())
	case *api.Event_Syscall:
		if isModuleLoad(event) {
			return class{1002, "Kernel Extension Activity"}, activity{1, "Load"}
		}
		return class{1003, "Kernel Activity"}, activity{4, "Invoke"}
	case *api.Event_Connection:
		return class{4001, "Network Activity"}, connectionActivity(event)
	case *api.Event_Lookup:
		return class{4003, "DNS Activity"}, activity{1, "Query"}
	case *api.Event_Device:
		_, change := deviceChange(body.Device)
		return class{1010, "Peripheral Activity"}, change
	case *api.Event_Started:
		return class{6002, "Application Lifecycle"}, starting
	case *api.Event_Ended:
		return class{6002, "Application Lifecycle"}, stopping
	case *api.Event_Change:
		return class{6002, "Application Lifecycle"}, typeOf(body.Change).activity
	default:
		return class{2004, "Detection Finding"}, activity{1, "Create"}
	}
}

func fileActivity(operation api.FileOperation) activity {
	switch operation {
	case api.FileOperation_FILE_OPERATION_CREATE, api.FileOperation_FILE_OPERATION_SYMLINK, api.FileOperation_FILE_OPERATION_LINK:
		return activity{1, "Create"}
	case api.FileOperation_FILE_OPERATION_READ:
		return activity{2, "Read"}
	case api.FileOperation_FILE_OPERATION_WRITE, api.FileOperation_FILE_OPERATION_TRUNCATE:
		return activity{3, "Update"}
	case api.FileOperation_FILE_OPERATION_REMOVE:
		return activity{4, "Delete"}
	case api.FileOperation_FILE_OPERATION_RENAME:
		return activity{5, "Rename"}
	case api.FileOperation_FILE_OPERATION_SET_TIMES, api.FileOperation_FILE_OPERATION_SET_ATTRIBUTES:
		return activity{6, "Set Attributes"}
	case api.FileOperation_FILE_OPERATION_CHMOD, api.FileOperation_FILE_OPERATION_CHOWN:
		return activity{7, "Set Security"}
	case api.FileOperation_FILE_OPERATION_CONNECT:
		return activity{14, "Open"}
	default:
		return activity{0, "Unknown"}
	}
}

func connectionActivity(event *api.Event) activity {
	switch _, what := Code(event); what {
	case "closed":
		return activity{2, "Close"}
	case "claimed":
		return activity{6, "Traffic"}
	case string(denied):
		return activity{5, "Refuse"}
	default:
		return activity{1, "Open"}
	}
}

// Severity returns an event's severity_id, from 1 for informational to 5 for critical.
func Severity(event *api.Event) int64 {
	if finding := event.GetFinding(); finding != nil {
		switch finding.Kind {
		case api.FindingKind_FINDING_KIND_VMM_ESCAPE:
			return critical
		case api.FindingKind_FINDING_KIND_GUEST_STREAM, api.FindingKind_FINDING_KIND_TAMPERING, api.FindingKind_FINDING_KIND_DEGRADED,
			api.FindingKind_FINDING_KIND_GUEST_SILENT, api.FindingKind_FINDING_KIND_UNREPORTED_TRAFFIC, api.FindingKind_FINDING_KIND_SEQUENCE_GAP:
			return high
		default:
			return medium
		}
	}
	if change := event.GetChange(); change != nil {
		return typeOf(change).severity
	}
	switch verdict := event.Verdict; {
	case outcomeOf(verdict) == allowed:
		return informational
	case verdict.Audited:
		return low
	case verdict.Action == api.Action_ACTION_KILL, verdict.Reason == api.Reason_REASON_SELF_PROTECTION, verdict.Reason == api.Reason_REASON_VMM_CONFINED:
		return high
	default:
		return medium
	}
}
