// Package actor scripts testdata/actor.c, a workload that makes exactly the
// system calls that a test asks for.
package actor

import (
	"encoding/hex"
	"fmt"
	"strings"
	"syscall"
)

// Ran is the exit code of the actor when it is started with the argument "nop".
const Ran = 42

// Arg is an argument of a call.
type Arg string

// N is a number.
func N(n int) Arg { return Arg(fmt.Sprint("n", n)) }

// S points to text or other bytes, with a NUL after them.
func S(s string) Arg { return Arg("x" + hex.EncodeToString([]byte(s))) }

// Zeros points to n zero bytes.
func Zeros(n int) Arg { return S(string(make([]byte, n))) }

// Of is the result of an earlier step of the action, counting from 0.
func Of(step int) Arg { return Arg(fmt.Sprint("r", step)) }

// Argv points to an argument vector.
func Argv(args ...string) Arg {
	items := make([]string, len(args))
	for i, arg := range args {
		items[i] = hex.EncodeToString([]byte(arg))
	}
	return Arg("v" + strings.Join(items, ","))
}

// Action is a series of steps, joined with +, that a new process takes until one fails.
type Action string

func step(kind string, number int, args []Arg) Action {
	text := fmt.Sprint(kind, " ", number)
	for _, arg := range args {
		text += " " + string(arg)
	}
	return Action(text + " ; ")
}

// Call makes a system call.
func Call(number int, args ...Arg) Action { return step("call", number, args) }

// Call32 makes a system call through the i386 interface.
func Call32(number int, args ...Arg) Action { return step("call32", number, args) }

// Uring has an io_uring worker do an operation. The arguments are the
// request's descriptor, address, length, offset and flags.
func Uring(opcode int, args ...Arg) Action { return step("uring", opcode, args) }

// Receive takes a message from a socket, with any descriptor that it carries.
func Receive(socket Arg) Action { return step("receive", 0, []Arg{socket}) }

// Digest gives a value that changes when any of the files changes, appears or goes.
func Digest(paths ...string) Action { return step("digest", 0, []Arg{Argv(paths...)}) }

// Line is the action as the actor reads it.
func (a Action) Line() string { return string(a) + "\n" }

// LastStep is the number of the action's last step.
func (a Action) LastStep() int { return strings.Count(string(a), ";") - 1 }

// Result is how an action ended.
type Result struct {
	PID uint32
	// Step is the last step that began, and Errno its error.
	Step  int
	Errno syscall.Errno
	// Value is what the last step to succeed returned.
	Value  int64
	Status syscall.WaitStatus
}

// ParseResult reads one line of the actor's output.
func ParseResult(line string) (Result, error) {
	var r Result
	if _, err := fmt.Sscan(line, &r.PID, &r.Step, &r.Errno, &r.Value, &r.Status); err != nil {
		return r, fmt.Errorf("read the actor's result %q: %w", line, err)
	}
	return r, nil
}

// Killed reports whether the action's process died of SIGKILL.
func (r Result) Killed() bool { return r.Status.Signal() == syscall.SIGKILL }

func (r Result) String() string {
	return fmt.Sprintf("step %d: errno %d (%v), wait status %#x", r.Step, r.Errno, r.Errno, uint32(r.Status))
}
