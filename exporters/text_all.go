package exporters

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// logLine returns the line that WithAll gives an event.
func logLine(event *api.Event) string {
	id := "-"
	if event.GetSandbox() != nil {
		id = shownName([]byte(event.Sandbox.Id))
	}
	message := describe(event)
	if message == "" {
		message = describeOrdinary(event)
	}
	if p := event.GetProcess(); p != nil {
		message += fmt.Sprintf(" [pid %d]", p.Pid)
	}
	if p := claimOf(event); p != nil {
		message += fmt.Sprintf(" [by %s, pid %d, says the guest]", describeProcess(p), p.Pid)
	}
	if manifest := event.GetChange().GetManifest(); manifest != nil {
		message += "; now " + describeManifest(manifest)
	}
	if event.GetCount() > 1 {
		message += fmt.Sprintf(" [%d times]", event.Count)
	}
	return time.Unix(0, event.GetTimeUnixNano()).UTC().Format("2006-01-02T15:04:05.000Z") + " " + id + " " + message
}

// describeOrdinary returns the line of an event that describe passes over.
func describeOrdinary(event *api.Event) string {
	switch body := event.GetBody().(type) {
	case *api.Event_Started:
		line := "started" + describeCaller(body.Started.GetCaller())
		if manifest := body.Started.GetManifest(); manifest != nil {
			line += ": " + describeManifest(manifest)
		}
		return line
	case *api.Event_Device:
		return describeDeviceChange(body.Device)
	case *api.Event_Ended:
		return describeEnd(body.Ended)
	case *api.Event_Exit:
		if signal := body.Exit.GetSignal(); signal != 0 {
			return fmt.Sprintf("exit of %s on signal %d", describeProcess(event.Process), signal)
		}
		return fmt.Sprintf("exit of %s with code %d", describeProcess(event.Process), body.Exit.GetCode())
	case *api.Event_Connection:
		if c := body.Connection; c.GetState() == api.ConnectionState_CONNECTION_STATE_CLOSED {
			line := fmt.Sprintf("closed %s, %d bytes sent and %d received", describeFlow(c), c.Traffic.GetBytesOut(), c.Traffic.GetBytesIn())
			if outcomeOf(event.Verdict) != allowed && !event.Verdict.Audited {
				line += " (" + describeCause(event.Verdict) + ")"
			}
			return line
		}
	}
	action := describeAction(event)
	if action == "" {
		return "an event of a kind that this build doesn't know"
	}
	if argv := event.GetExec().GetArgv(); len(argv) > 1 {
		action += " with " + shownName(bytes.Join(argv[1:], []byte(" ")))
	}
	if event.Process != nil {
		action += " by " + describeProcess(event.Process)
	}
	if event.Verdict.GetReason() == api.Reason_REASON_RULE {
		action += " (" + describeCause(event.Verdict) + ")"
	}
	switch _, what := Code(event); what {
	case "traced", "claimed", string(denied):
		return what + " " + action
	default:
		return "allowed " + action
	}
}

func describeManifest(m *api.Manifest) string {
	parts := []string{"boundary " + sentence(m.Boundary)}
	if m.Vmm != "" {
		parts = append(parts, "vmm "+sentence(m.Vmm))
	}
	for _, device := range m.Devices {
		part := describeDevice(device)
		if len(device.GetProblems()) > 0 {
			part += " unsafe"
		}
		parts = append(parts, part)
	}
	for _, control := range m.Controls {
		if control.GetState() != api.ControlState_CONTROL_STATE_NOT_REQUESTED {
			parts = append(parts, sentence(control.GetName())+" "+spaced(controlStates.of(control.GetState())))
		}
	}
	return strings.Join(parts, ", ")
}

func describeEnd(ended *api.Ended) string {
	line := "ended"
	if cause := ended.GetCause(); cause != api.EndCause_END_CAUSE_UNSPECIFIED {
		line += " (" + endCauses.of(cause) + ")"
	}
	if ended != nil && ended.ExitCode != nil {
		line += fmt.Sprintf(" with code %d", *ended.ExitCode)
	}
	t := ended.GetTotals()
	return line + fmt.Sprintf(": events %d, denied %d, killed %d, audited %d, findings %d, lost %d",
		t.GetEvents(), t.GetDenied(), t.GetKilled(), t.GetAudited(), t.GetFindings(), t.GetLost())
}
