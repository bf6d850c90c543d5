// Package proc looks at another process, which may be hostile, through /proc.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxFile bounds a command line or a configuration file.
	maxFile = 1 << 20
	// maxEntries bounds a process's threads, and its descriptors.
	maxEntries = 1 << 16
	// tick is the unit of the times in /proc.
	tick = 10 * time.Millisecond
	// flagExiting is PF_EXITING.
	flagExiting = 4
)

// ErrGone says that the process has ended.
var ErrGone = errors.New("the VMM has ended")

// Process is one process, and never a later one with its PID. It holds no resource.
type Process struct {
	PID   int
	start uint64
}

// Find returns the process that has this PID now.
func Find(pid int) (Process, error) {
	s, err := readStat("/proc/" + strconv.Itoa(pid))
	return Process{PID: pid, start: s.start}, err
}

// View reads a process by its PID. What it returns is that process's only if a later Look succeeds too.
type View struct {
	Process
	// dir belongs to a thread that lives: once the first has ended, the process's own shows nothing.
	dir     string
	stopped bool
}

// Look returns a view of the process, or ErrGone.
func (p Process) Look() (View, error) {
	dir := "/proc/" + strconv.Itoa(p.PID)
	s, err := readStat(dir)
	switch {
	case err != nil:
		return View{}, err
	case s.start != p.start:
		return View{}, ErrGone
	case !s.exiting:
		return View{p, dir, s.state == 'T'}, nil
	}
	threads, err := numbers(dir + "/task")
	if err != nil {
		return View{}, goneIfMissing(err)
	}
	for _, id := range threads {
		thread := dir + "/task/" + strconv.Itoa(id)
		if s, err := readStat(thread); err == nil && !s.exiting {
			return View{p, thread, s.state == 'T'}, nil
		}
	}
	return View{}, ErrGone
}

// Ended reports whether the process is known to have ended.
func (p Process) Ended() bool {
	_, err := p.Look()
	return errors.Is(err, ErrGone)
}

// Age is the time since the process was forked.
func (p Process) Age() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // can't fail for this clock
	return time.Duration(now.Nano()) - time.Duration(p.start)*tick
}

// Program returns the path of the program that a PID runs, deleted or not, or "".
func Program(pid int) string {
	target, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/exe")
	return strings.TrimSuffix(target, " (deleted)")
}

// List returns the PID of every process.
func List() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	return numeric(names), err
}

// Args returns the arguments that follow the program's name.
func (v View) Args() ([]string, error) {
	// An exec shows the new program a moment before its arguments.
	for range 200 {
		file, err := os.Open(v.dir + "/cmdline")
		if err != nil {
			return nil, err
		}
		data, err := readAll(file)
		if err != nil {
			return nil, err
		}
		if len(data) > 0 {
			return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")[1:], nil
		}
		if _, err := v.Look(); err != nil {
			return nil, err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, errors.New("its command line is empty")
}

// readAll closes file.
func readAll(file *os.File) ([]byte, error) {
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%q is longer than %d bytes", file.Name(), maxFile)
	}
	return data, err
}

type stat struct {
	state   byte
	exiting bool
	start   uint64
}

func readStat(dir string) (stat, error) {
	data, err := os.ReadFile(dir + "/stat")
	if err != nil {
		return stat{}, goneIfMissing(err)
	}
	// The name, in brackets, may hold anything.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) < 20 {
		return stat{}, fmt.Errorf("%s/stat has too few fields", dir)
	}
	flags, flagsErr := strconv.ParseUint(fields[6], 10, 64)
	start, startErr := strconv.ParseUint(fields[19], 10, 64)
	return stat{fields[0][0], flags&flagExiting != 0, start}, errors.Join(flagsErr, startErr)
}

func goneIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return err
}

// numbers lists a directory of threads or descriptors.
func numbers(name string) ([]int, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxEntries + 1)
	if len(names) > maxEntries {
		return nil, fmt.Errorf("%s has more than %d entries", name, maxEntries)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return numeric(names), err
}

func numeric(names []string) []int {
	var result []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			result = append(result, n)
		}
	}
	return result
}
