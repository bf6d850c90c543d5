package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/privilege"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// confinement is what the process boundary does to a workload at its birth.
type confinement struct{ unprivileged, inCgroup bool }

// workload is the command that the sandbox is for.
type workload struct {
	stdio *stdio
	// pid is 0 if the command could not be executed, and notExecuted says why.
	pid         int
	notExecuted *api.GuestMessage_Exited
}

func startWorkload(start *api.HostMessage_Start, streams [wire.Streams]*os.File, confine confinement) (*workload, error) {
	if len(start.Argv) == 0 || len(start.Stdio) != 3 {
		return nil, errors.New("the host's Start message is incomplete")
	}
	// Without these files, numbers still work.
	passwd, _ := os.ReadFile("/etc/passwd")
	groups, _ := os.ReadFile("/etc/group")
	who, userErr := resolve.FindUser(string(start.User), string(passwd), string(groups))
	w := new(workload)
	var err error
	if w.stdio, err = openStdio(start, who); err != nil {
		return nil, fmt.Errorf("connect the standard streams: %w", err)
	}
	if userErr != nil {
		// The caller's slip, so the stream ends in good order.
		w.notExecuted = &api.GuestMessage_Exited{Code: codeUnknownUser, ExecError: []byte(userErr.Error())}
		w.stdio.relay(streams)
		return w, nil
	}
	terminal := w.stdio.master != nil
	attributes := &syscall.ProcAttr{
		Env:   environment(texts(start.Env), who.Home, terminal),
		Files: w.stdio.descriptors(),
		Sys: &syscall.SysProcAttr{
			Setsid: true, Setctty: terminal,
			Credential:  &syscall.Credential{Uid: who.UID, Gid: who.GID, Groups: who.Groups},
			UseCgroupFD: confine.inCgroup, CgroupFD: wire.CgroupFD,
		},
	}
	if confine.unprivileged {
		runtime.LockOSThread() // for good
		if err := privilege.DropOnExec(); err != nil {
			return nil, err
		}
	}
	argv := texts(start.Argv)
	program, err := findProgram(argv[0], attributes.Env)
	if err == nil {
		w.pid, err = syscall.ForkExec(program, argv, attributes)
	}
	if err != nil {
		w.notExecuted = notExecuted(argv[0], program, err)
	}
	w.stdio.relay(streams)
	return w, nil
}

// signal does nothing if the workload has gone.
func (w *workload) signal(signal unix.Signal) {
	switch {
	case w.pid == 0:
	case signal == unix.SIGINT || signal == unix.SIGQUIT:
		// A shell expects its foreground child to get these too.
		_ = unix.Kill(-w.pid, signal)
	default:
		_ = unix.Kill(w.pid, signal)
	}
}

// wait reaps children until the main process ends, and then kills and reaps the rest.
func (w *workload) wait() (*api.GuestMessage_Exited, error) {
	defer w.stdio.release()
	exited := w.notExecuted
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD) && exited != nil:
			return exited, nil
		case err != nil:
			return nil, fmt.Errorf("wait for the workload: %w", err)
		case status.Stopped(): // it asked init to trace it
			_ = unix.Kill(pid, unix.SIGKILL)
		case pid == w.pid && exited == nil:
			if status.Signaled() {
				exited = &api.GuestMessage_Exited{Signal: uint32(status.Signal())}
			} else {
				exited = &api.GuestMessage_Exited{Code: uint32(status.ExitStatus())}
			}
			// As PID 1, this means the rest of the sandbox. No fork slips past it.
			_ = unix.Kill(-1, unix.SIGKILL)
		}
	}
}

func texts(values [][]byte) []string {
	result := make([]string, len(values))
	for i, value := range values {
		result[i] = string(value)
	}
	return result
}
