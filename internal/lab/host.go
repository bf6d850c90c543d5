package lab

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

// bootAllowance is added to -timeout, so that a test that hangs is ended from
// inside, with its stack traces, and only a kernel that hangs from outside.
const bootAllowance = 2 * time.Minute

var kernelBug = regexp.MustCompile(`(?m)^\[[ 0-9.]+\] .*(BUG:|BUG at|Oops|general protection fault,|Kernel panic)`)

// A host is one boot of one kernel.
type host struct {
	*config
	kernel kernel
	work   string   // scratch directory
	init   string   // the labinit program
	files  []string // programs to copy in
	args   []string // the test binary's arguments
}

// run runs the test binary in the host, and relays what it prints to out.
func (h *host) run(out io.Writer) error {
	plan, err := h.plan()
	if err != nil {
		return err
	}
	if err := h.kernel.writeInitramfs(h.path("initramfs"), h.init, plan); err != nil {
		return fmt.Errorf("write the initramfs: %w", err)
	}
	lock, err := lockMachine()
	if err != nil {
		return err
	}
	defer lock.Close()

	if _, err := fmt.Fprintf(out, "lab: Linux %s\n", h.kernel.Release); err != nil {
		return err
	}
	r := relay{out: out, marker: plan.Marker, everyLine: h.wantsEveryLine()}
	result, err := h.emulate(plan, &r)
	console, _ := os.ReadFile(h.path("console")) // Absent if QEMU didn't start, which err says.
	if bug := kernelBug.FindIndex(console); bug != nil {
		from := max(0, bug[0]-2<<10)
		excerpt := console[from:min(len(console), from+16<<10)]
		return errors.Join(err, fmt.Errorf("the kernel reported a bug:\n%s", excerpt))
	}
	if err = errors.Join(err, result.err()); err != nil && len(console) > 0 {
		return fmt.Errorf("%w\nthe end of the console:\n%s", err, console[max(0, len(console)-4<<10):])
	}
	return err
}

func (h *host) path(name string) string { return filepath.Join(h.work, name+"-"+h.kernel.series) }

func (h *host) plan() (boot.Plan, error) {
	self, err := os.Executable()
	if err != nil {
		return boot.Plan{}, err
	}
	dir, err := os.Getwd()
	if err != nil {
		return boot.Plan{}, err
	}
	return boot.Plan{
		ModuleTree: h.kernel.ModuleDir,
		Modules:    h.modules,
		Writable:   writableDirs(dir),
		Binaries:   slices.Concat(h.files, []string{self}),
		Args:       slices.Concat([]string{filepath.Join(boot.BinDir, filepath.Base(self))}, h.args),
		Env: append(os.Environ(), insideVariable+"=1", binariesVariable+"="+boot.BinDir,
			"TMPDIR="+boot.TempDir, "GOTMPDIR=", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin"),
		Dir:    dir,
		Marker: "lab-status-" + rand.Text() + "=",
	}, nil
}

// emulate runs QEMU until the relay has read a status, or none can come.
func (h *host) emulate(plan boot.Plan, r *relay) (outcome, error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if timeout, _ := time.ParseDuration(testFlag("timeout")); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout+bootAllowance)
		defer cancel()
	}

	qemu := h.qemu(ctx, plan)
	var complaints bytes.Buffer
	qemu.Stderr = &complaints
	output, err := qemu.StdoutPipe()
	if err != nil {
		return outcome{}, err
	}
	if err := qemu.Start(); err != nil {
		return outcome{}, needsSetup(err)
	}
	result, err := r.copy(output)
	timedOut := ctx.Err() != nil
	stop()
	_ = qemu.Wait() // It was killed, or the missing status shows that it failed.
	switch {
	case result.finished:
	case timedOut:
		err = errors.Join(err, errors.New("the lab host ran past -timeout"))
	case complaints.Len() > 0:
		err = errors.Join(err, errors.New(complaints.String()))
	}
	return result, err
}
