package sensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/syscalls"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// decodeTask fills in the process and the body of a record from the task programs.
func decodeTask(raw []byte, event *api.Event) error {
	record, text, err := split[bpf.EventsTaskRecord](raw)
	if err != nil {
		return err
	}
	pathEnd := int(record.PathLen)
	otherEnd := pathEnd + int(record.OtherLen)
	end := otherEnd + int(record.ArgsLen)
	if end > len(text) {
		return fmt.Errorf("a record has %d bytes of text but claims %d", len(text), end)
	}
	text = bytes.Clone(text[:end])
	path, other, args := text[:pathEnd:pathEnd], text[pathEnd:otherEnd:otherEnd], text[otherEnd:]

	name, _, _ := bytes.Cut(record.Name[:], []byte{0})
	event.Process = &api.Process{
		ExecId: record.ExecId, StartTicks: record.StartTime,
		Pid: record.Pid, ParentPid: record.ParentPid, Uid: record.Uid, Gid: record.Gid,
		Name: bytes.Clone(name),
	}
	switch bpf.EventsRecordKind(record.Header.Kind) {
	case bpf.EventsRecordKindRECORD_EXEC:
		event.Body = &api.Event_Exec{Exec: &api.Exec{Path: path, Cwd: other, Argv: splitArgs(args), ExecId: record.Value}}
	case bpf.EventsRecordKindRECORD_EXIT:
		event.Body = &api.Event_Exit{Exit: decodeExit(syscall.WaitStatus(record.Value))}
	case bpf.EventsRecordKindRECORD_FILE:
		event.Body = &api.Event_File{File: &api.File{
			Operation: api.FileOperation(record.Value), Path: path, NewPath: other,
			Directory: flagged(record.Header, bpf.EventsRecordFlagRECORD_DIRECTORY),
		}}
	case bpf.EventsRecordKindRECORD_OPERATION:
		event.Body = &api.Event_Syscall{Syscall: &api.Syscall{Name: operationName(bpf.EventsOperation(record.Value))}}
	case bpf.EventsRecordKindRECORD_SYSCALL:
		call := &api.Syscall{Compat: flagged(record.Header, bpf.EventsRecordFlagRECORD_COMPAT)}
		call.Name = syscalls.Name(uint32(record.Value), call.Compat)
		for ; len(args) >= 8; args = args[8:] {
			call.Args = append(call.Args, binary.NativeEndian.Uint64(args))
		}
		event.Body = &api.Event_Syscall{Syscall: call}
	case bpf.EventsRecordKindRECORD_DEVICE:
		event.Body = &api.Event_Device{Device: &api.Device{
			Change: api.DeviceChange_DEVICE_CHANGE_REFUSED, Device: &api.PciDevice{Group: uint32(record.Value)},
		}}
	default:
		return fmt.Errorf("a record has the unknown kind %d", record.Header.Kind)
	}
	return nil
}

// splitArgs splits NUL-terminated arguments. The last lacks its NUL if it was cut.
func splitArgs(args []byte) [][]byte {
	if len(args) == 0 {
		return nil
	}
	return bytes.Split(bytes.TrimSuffix(args, []byte{0}), []byte{0})
}

func decodeExit(status syscall.WaitStatus) *api.Exit {
	if status.Signaled() {
		return &api.Exit{Signal: int32(status.Signal())}
	}
	return &api.Exit{Code: int32(status.ExitStatus())}
}

func operationName(op bpf.EventsOperation) string {
	if int(op) < len(table.OperationNames) {
		return table.OperationNames[op]
	}
	switch op {
	case bpf.EventsOperationOP_SIGNAL:
		return "signal"
	case bpf.EventsOperationOP_SCHEDULE:
		return "schedule"
	case bpf.EventsOperationOP_KERNEL_ACCESS:
		return "kernel_access"
	case bpf.EventsOperationOP_VSOCK:
		return "vsock"
	case bpf.EventsOperationOP_TERMINAL_INPUT:
		return "terminal_input"
	case bpf.EventsOperationOP_FORK:
		return "fork"
	case bpf.EventsOperationOP_FILE:
		return "file"
	case bpf.EventsOperationOP_NETWORK:
		return "network"
	default:
		return fmt.Sprintf("operation_%d", op)
	}
}
