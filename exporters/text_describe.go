package exporters

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// How many bytes of a value a line shows.
const (
	maxShownName     = 160
	maxShownSentence = 600
)

// describe returns an event's line, or "" for one that a person needn't see.
// It leaves out the pid, so that a loop of short-lived processes folds.
func describe(event *api.Event) string {
	if finding := event.GetFinding(); finding != nil {
		return "finding (" + spaced(findingKinds.of(finding.Kind)) + "): " + sentence(finding.Detail)
	}
	if change := event.GetChange(); change != nil {
		return describeChange(change)
	}
	verdict := event.GetVerdict()
	result, action := outcomeOf(verdict), ""
	if result != allowed {
		action = describeAction(event)
	}
	if action == "" {
		return ""
	}
	who, why := describeProcess(event.Process), " ("+describeCause(verdict)+")"
	switch {
	case result == killed:
		return "killed " + who + " for " + action + why
	case result == audited && verdict.Action == api.Action_ACTION_KILL:
		return "would kill " + who + " for " + action + why
	case event.Process != nil:
		action += " by " + who
	}
	if result == audited {
		return "would deny " + action + why
	}
	return "denied " + action + why
}

func describeChange(change *api.Change) string {
	kind := typeOf(change)
	line := kind.subject + " " + kind.what + describeCaller(change.Caller)
	if change.Detail != "" {
		line += ": " + sentence(change.Detail)
	}
	if change.Reason != "" {
		line += " (reason: " + sentence(change.Reason) + ")"
	}
	return line
}

func describeCaller(caller *api.Caller) string {
	if caller == nil {
		return ""
	}
	user := fmt.Sprintf("uid %d", caller.Uid)
	if caller.User != "" {
		user = shownName([]byte(caller.User))
	}
	if caller.LoginUser != "" {
		return " by " + shownName([]byte(caller.LoginUser)) + " as " + user
	}
	return " by " + user
}

func describeAction(event *api.Event) string {
	switch body := event.Body.(type) {
	case *api.Event_Exec:
		return "exec " + shownName(body.Exec.GetPath())
	case *api.Event_File:
		action := spaced(fileOperations.of(body.File.GetOperation())) + " " + shownName(body.File.GetPath())
		if to := body.File.GetNewPath(); len(to) > 0 {
			action += " to " + shownName(to)
		}
		return action
	case *api.Event_Syscall:
		return "syscall " + shownName([]byte(body.Syscall.GetName()))
	case *api.Event_Connection:
		if body.Connection.GetState() == api.ConnectionState_CONNECTION_STATE_CLOSED {
			return "" // it was shown when it opened
		}
		return describeFlow(body.Connection)
	case *api.Event_Device:
		return describeDevice(body.Device.GetDevice())
	case *api.Event_Lookup:
		// Without the type, so that a resolver's A and AAAA queries fold.
		return "lookup of " + shownName(body.Lookup.GetName())
	default:
		return ""
	}
}

func describeFlow(c *api.Connection) string {
	if len(c.GetDestination().GetIp()) == 0 {
		return "packet"
	}
	action := protocolName(c.Protocol)
	if action == "" {
		action = fmt.Sprintf("protocol %d", c.Protocol)
	}
	if c.Inbound {
		// Without the source port, which differs at each try.
		action += " from " + describeEndpoint(&api.Endpoint{Ip: c.Source.GetIp()})
	}
	return action + " to " + describeEndpoint(c.Destination)
}

func describeEndpoint(e *api.Endpoint) string {
	host := "unknown"
	if len(e.Hostname) > 0 {
		host = shownName(e.Hostname)
	} else if ip, ok := netip.AddrFromSlice(e.Ip); ok {
		host = ip.String()
	}
	if e.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.FormatUint(uint64(e.Port), 10))
}

// describeProcess names a process by its program, which it can't change, and
// by its own name too where that differs, as with a script or BusyBox.
func describeProcess(p *api.Process) string {
	switch path, name := p.GetPath(), p.GetName(); {
	case len(path) == 0 && len(name) == 0:
		return "a process"
	case len(path) == 0:
		return shownName(name)
	case bytes.HasPrefix(baseName(path), name):
		return shownName(path)
	default:
		return shownName(name) + " [" + shownName(path) + "]"
	}
}

// plainReasons words the reasons that come from no rule, and whose names say too little.
var plainReasons = map[api.Reason]string{
	api.Reason_REASON_PROCESS_LIMIT: "limits.processes is reached",
	api.Reason_REASON_BYTE_LIMIT:    "limits.egressBytes is reached",
	api.Reason_REASON_DEADLINE:      "limits.duration is over",
	api.Reason_REASON_ISOLATED:      "the sandbox is isolated",

	api.Reason_REASON_VMM_CONFINED:       "the VMM is confined",
	api.Reason_REASON_DEVICE_NOT_GRANTED: "the policy doesn't grant the device, or devices.max is reached",
	api.Reason_REASON_DEVICE_IN_USE:      "a sandbox owns the device",
}

func describeCause(verdict *api.Verdict) string {
	reason := spaced(reasons.of(verdict.Reason))
	switch {
	case verdict.Reason == api.Reason_REASON_NO_RULE:
		return "no rule allows it"
	case plainReasons[verdict.Reason] != "":
		return plainReasons[verdict.Reason]
	case verdict.Rule == "" || verdict.Rule == "default":
		return reason
	case verdict.Reason == api.Reason_REASON_RULE:
		return "rule " + sentence(verdict.Rule)
	default:
		return reason + ", rule " + sentence(verdict.Rule)
	}
}

// shownName renders text that a sandbox chose. It is quoted unless it is one
// plain word, so that it can't pass for the rest of the line.
func shownName(name []byte) string {
	text := shorten(string(name), maxShownName)
	quoted := strconv.Quote(text)
	if text == "" || strings.Contains(text, " ") || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// sentence renders text of the host's, which may yet cite a sandbox's.
func sentence(text string) string {
	quoted := strconv.Quote(shorten(text, maxShownSentence))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// shorten takes the middle out of a text of more than limit bytes.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return text[:limit/2] + "..." + text[len(text)-limit/2:]
}

func spaced(name string) string { return strings.ReplaceAll(name, "_", " ") }
