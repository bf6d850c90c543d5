// Command labinit is PID 1 of a lab host. It carries out a boot.Plan.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab/boot"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("labinit: ")
	if os.Getpid() != 1 {
		log.Fatal("this program only runs as a lab host's init")
	}
	if err := run(); err != nil {
		log.Fatal(err) // The kernel panics, which stops the machine.
	}
	for { // The other end stops the machine once it has read everything.
		time.Sleep(time.Hour)
	}
}

func run() error {
	data, err := os.ReadFile(boot.PlanFile)
	if err != nil {
		return err
	}
	var plan boot.Plan
	if err := json.Unmarshal(data, &plan); err != nil {
		return fmt.Errorf("parse %s: %w", boot.PlanFile, err)
	}
	if err := setUp(&plan); err != nil {
		return err
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	status, err := execute(&plan, port)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(port, "%s%d\n", plan.Marker, status)
	return err
}

// openPort opens the only virtio-serial port, which appears asynchronously.
func openPort() (*os.File, error) {
	for range 3000 {
		if ports, _ := filepath.Glob("/dev/vport*p1"); len(ports) > 0 {
			return os.OpenFile(ports[0], os.O_WRONLY, 0)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, errors.New("no virtio-serial port appeared")
}

// execute runs the plan's command and returns its status as a shell would.
func execute(plan *boot.Plan, port io.Writer) (int, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(plan.Args[0], plan.Args[1:]...)
	cmd.Dir, cmd.Env = plan.Dir, plan.Env
	cmd.Stdout, cmd.Stderr = w, w
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	if err := w.Close(); err != nil {
		return 0, err
	}
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(port, r)
		copied <- err
	}()

	status, err := reapUntil(cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	// A process that was left behind could hold the pipe open for ever.
	if err := r.SetReadDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return 0, err
	}
	if err := <-copied; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, fmt.Errorf("relay output: %w", err)
	}
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}

// reapUntil collects orphans, as any init must, until pid ends.
func reapUntil(pid int) (unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		ended, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("wait: %w", err)
		}
		if ended == pid {
			return status, nil
		}
	}
}
