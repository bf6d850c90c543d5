package exporters

import (
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// outcome is what came of an action. Its text ends the event's code.
type outcome string

const (
	allowed outcome = "allowed"
	denied  outcome = "denied"
	killed  outcome = "killed"
	audited outcome = "audited"
)

// outcomeOf reads a verdict. An action that had none went ahead.
func outcomeOf(verdict *api.Verdict) outcome {
	switch action := verdict.GetAction(); {
	case action != api.Action_ACTION_DENY && action != api.Action_ACTION_KILL:
		return allowed
	case verdict.Audited:
		return audited
	case action == api.Action_ACTION_KILL && verdict.Reason != api.Reason_REASON_KILL_FAILED:
		return killed
	default:
		return denied
	}
}

// Code returns the two halves of metadata.event_code, which a dot joins.
// Both are empty for an event with no body.
func Code(event *api.Event) (subject, what string) {
	result := outcomeOf(event.Verdict)
	switch body := event.Body.(type) {
	case *api.Event_Exec:
		return "exec", string(result)
	case *api.Event_Exit:
		return "process", "exited"
	case *api.Event_File:
		return "file", string(result)
	case *api.Event_Syscall:
		if isModuleLoad(event) {
			return "module", string(result)
		}
		if event.Verdict == nil {
			return "syscall", "traced"
		}
		return "syscall", string(result)
	case *api.Event_Connection:
		switch state := body.Connection.GetState(); {
		case state == api.ConnectionState_CONNECTION_STATE_CLOSED:
			return "connection", "closed"
		case state == api.ConnectionState_CONNECTION_STATE_CLAIMED:
			return "connection", "claimed"
		case result == audited:
			return "connection", string(audited)
		case result != allowed, state == api.ConnectionState_CONNECTION_STATE_REFUSED:
			return "connection", string(denied)
		default:
			return "connection", "opened"
		}
	case *api.Event_Lookup:
		if result == killed {
			result = denied // a packet has no process to kill
		}
		return "dns", string(result)
	case *api.Event_Device:
		what, _ = deviceChange(body.Device)
		return "device", what
	case *api.Event_Started:
		return "sandbox", "started"
	case *api.Event_Ended:
		return "sandbox", "ended"
	case *api.Event_Change:
		change := typeOf(body.Change)
		return change.subject, change.what
	case *api.Event_Finding:
		return "finding", findingKinds.of(body.Finding.GetKind())
	default:
		return "", ""
	}
}

func isModuleLoad(event *api.Event) bool { return event.GetSyscall().GetName() == "module" }

// names holds the published names of an enum's values: the protobuf names in
// lower case, without their prefix.
type names[E ~int32] map[E]string

var (
	reasons        = newNames[api.Reason](api.Reason_name, "REASON_")
	fileOperations = newNames[api.FileOperation](api.FileOperation_name, "FILE_OPERATION_")
	findingKinds   = newNames[api.FindingKind](api.FindingKind_name, "FINDING_KIND_")
	endCauses      = newNames[api.EndCause](api.EndCause_name, "END_CAUSE_")
	controlStates  = newNames[api.ControlState](api.ControlState_name, "CONTROL_STATE_")
	sources        = newNames[api.Source](api.Source_name, "SOURCE_")
	lossStages     = newNames[api.LossStage](api.LossStage_name, "LOSS_STAGE_")
	actions        = newNames[api.Action](api.Action_name, "ACTION_")
)

func newNames[E ~int32](enum map[int32]string, prefix string) names[E] {
	out := names[E]{}
	for value, name := range enum {
		if value != 0 {
			out[E(value)] = strings.ToLower(strings.TrimPrefix(name, prefix))
		}
	}
	return out
}

func (n names[E]) of(value E) string {
	if name, ok := n[value]; ok {
		return name
	}
	return "unknown"
}

// protocolName returns the IANA keyword of a common protocol, or "".
func protocolName(number uint32) string {
	switch number {
	case 1:
		return "icmp"
	case 6:
		return "tcp"
	case 17:
		return "udp"
	case 58:
		return "ipv6-icmp"
	default:
		return ""
	}
}

// queryTypeName returns the mnemonic of a DNS record type, in the form of RFC 3597 if it is a rare one.
func queryTypeName(number uint32) string {
	if name, ok := queryTypes[number]; ok {
		return name
	}
	return "TYPE" + strconv.FormatUint(uint64(number), 10)
}

var queryTypes = map[uint32]string{
	1: "A", 2: "NS", 5: "CNAME", 6: "SOA", 12: "PTR", 15: "MX", 16: "TXT", 28: "AAAA", 33: "SRV", 64: "SVCB", 65: "HTTPS", 255: "ANY",
}
