package launcher

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/palisade-sandbox/palisade/vmm"
)

// console is the caller's standard streams.
type console struct {
	stdin, stdout, stderr *os.File
	// bareNewlines is set while stderr is a terminal that adds no carriage returns.
	bareNewlines atomic.Bool
}

// Write writes Palisade's own lines to standard error.
func (c *console) Write(text []byte) (int, error) {
	out := text
	if c.bareNewlines.Load() {
		out = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if _, err := c.stderr.Write(out); err != nil {
		return 0, err
	}
	return len(text), nil
}

func (c *console) warn(message string) { _, _ = fmt.Fprintf(c, "palisade: %s\n", message) }

// inBackground reports whether reading standard input would suspend this process.
func (c *console) inBackground() bool {
	group, err := unix.IoctlGetUint32(int(c.stdin.Fd()), unix.TIOCGPGRP)
	return err == nil && group != 0 && int(group) != unix.Getpgrp()
}

// window returns the terminal's size, or nil unless input and output are both a terminal.
func (c *console) window() *vmm.WindowSize {
	size, err := unix.IoctlGetWinsize(int(c.stdout.Fd()), unix.TIOCGWINSZ)
	if err != nil || !term.IsTerminal(int(c.stdin.Fd())) {
		return nil
	}
	return &vmm.WindowSize{Rows: size.Row, Columns: size.Col}
}

// lend leaves echo, line editing and control characters to the sandbox's own
// terminal, and tells it of new sizes, until restore is called.
func (c *console) lend(resize func(vmm.WindowSize)) (restore func(), err error) {
	fd := int(c.stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	c.bareNewlines.Store(term.IsTerminal(int(c.stderr.Fd())))
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			if size := c.window(); size != nil {
				resize(*size)
			}
		}
	}()
	return func() {
		signal.Stop(changes)
		close(changes)
		// This fails only for a terminal that has hung up.
		_ = term.Restore(fd, before)
		c.bareNewlines.Store(false)
	}, nil
}
