package sensor

import (
	"errors"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// Limits on what a guest says. None is below what its kernel programs send.
const (
	maxPathBytes   = 4096
	maxArgvBytes   = 64 << 10
	maxArgs        = 16 << 10
	maxNameBytes   = 64
	maxSyscallArgs = 6
	maxCount       = 1 << 20
	maxUsers       = 4096
)

// firstNetworkReason starts the reasons that only the host's link programs give.
const firstNetworkReason = api.Reason_REASON_WRONG_PORT

// sanitize copies what a guest may say into a new event. Nothing is carried
// over unless it is named here, so a field added to the format is host-only
// until someone decides otherwise.
func sanitize(in *api.Event) (*api.Event, error) {
	out := &api.Event{Count: min(in.GetCount(), maxCount), Truncated: in.GetTruncated(), Offset: in.GetOffset()}
	if err := sanitizeBody(out, in); err != nil {
		return nil, err
	}
	if v := in.Verdict; v != nil {
		if !defined(api.Action_name, v.Action) {
			return nil, errors.New("a verdict with an unknown action")
		}
		out.Verdict = &api.Verdict{Action: v.Action, Audited: v.Audited, RuleIndex: v.RuleIndex, PolicyTag: v.PolicyTag}
		if defined(api.Reason_name, v.Reason) && v.Reason < firstNetworkReason {
			out.Verdict.Reason = v.Reason
		}
		if exec := out.GetExec(); exec != nil && v.Action != api.Action_ACTION_ALLOW && !v.Audited {
			exec.ExecId = 0
		}
	}
	if p := in.Process; p != nil {
		out.Process = &api.Process{
			ExecId: p.ExecId, Pid: p.Pid, ParentPid: p.ParentPid, Uid: p.Uid, Gid: p.Gid,
			StartTicks: p.StartTicks, Name: bounded(out, p.Name, maxNameBytes),
		}
	}
	return out, nil
}

func sanitizeBody(out, in *api.Event) error {
	switch exec, exit, file, call := in.GetExec(), in.GetExit(), in.GetFile(), in.GetSyscall(); {
	case exec != nil:
		out.Body = &api.Event_Exec{Exec: &api.Exec{
			Path:   bounded(out, exec.Path, maxPathBytes),
			Argv:   boundedArgv(out, exec.Argv),
			Cwd:    bounded(out, exec.Cwd, maxPathBytes),
			ExecId: exec.ExecId,
		}}
	case exit != nil:
		if exit.Code < 0 || exit.Code > 255 || exit.Signal < 0 || exit.Signal > 127 {
			return errors.New("an impossible exit status")
		}
		out.Body = &api.Event_Exit{Exit: &api.Exit{Code: exit.Code, Signal: exit.Signal}}
	case file != nil:
		if !defined(api.FileOperation_name, file.Operation) {
			return errors.New("an unknown file operation")
		}
		out.Body = &api.Event_File{File: &api.File{
			Operation: file.Operation,
			Path:      bounded(out, file.Path, maxPathBytes),
			NewPath:   bounded(out, file.NewPath, maxPathBytes),
			Directory: file.Directory,
		}}
	case call != nil:
		name, cut := boundedString(call.Name)
		out.Truncated = out.Truncated || cut
		out.Body = &api.Event_Syscall{Syscall: &api.Syscall{
			Name: name, Args: bounded(out, call.Args, maxSyscallArgs), Compat: call.Compat,
		}}
	default:
		return errors.New("an event of a kind that a guest may not send")
	}
	return nil
}

// defined reports whether value is one of an enum's, other than "unspecified".
func defined[E ~int32](names map[int32]string, value E) bool {
	return value != 0 && names[int32(value)] != ""
}

// bounded cuts value at limit, and then flags event. What it cuts it copies,
// so that the event doesn't keep the rest alive.
func bounded[T byte | uint64](event *api.Event, value []T, limit int) []T {
	if len(value) <= limit {
		return value
	}
	event.Truncated = true
	return append([]T(nil), value[:limit]...)
}

func boundedArgv(event *api.Event, argv [][]byte) [][]byte {
	out := make([][]byte, 0, min(len(argv), maxArgs))
	room := maxArgvBytes
	for _, arg := range argv {
		if len(out) == maxArgs || room == 0 {
			event.Truncated = true
			break
		}
		arg = bounded(event, arg, room)
		room -= len(arg)
		out = append(out, arg)
	}
	return out
}

// boundedString makes s fit for a protobuf string field, and says if it cut it.
func boundedString(s string) (string, bool) {
	cut := len(s) > maxNameBytes
	if cut {
		s = strings.Clone(s[:maxNameBytes])
	}
	return strings.ToValidUTF8(s, "?"), cut
}
