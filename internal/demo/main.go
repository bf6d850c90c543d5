// Command demo shows a workload in a microVM under examples/demo.yaml. It is
// what "make run" runs, from the repository's root.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// demo names the files that the demonstration uses.
type demo struct{ palisade, policy, events string }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := demo{palisade: "bin/palisade", policy: "examples/demo.yaml", events: "bin/demo-events.jsonl"}.show(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// show returns an error unless every step had its effect and its event.
func (d demo) show(ctx context.Context, out io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("namespaces and eBPF need root; use sudo make run")
	}
	bed, err := testbed.New()
	if err != nil {
		return err
	}
	defer bed.Close()
	allowed, err := bed.Serve(allowedServer, greeting+"\n")
	if err != nil {
		return err
	}
	defer allowed.Close()
	denied, err := bed.Serve(deniedServer, secret+"\n")
	if err != nil {
		return err
	}
	defer denied.Close()

	fmt.Fprintf(out, "$ %s run --policy %s --workspace DIR --events %s -- sh -c ...\n", d.palisade, d.policy, d.events)
	began := time.Now()
	transcript, err := d.run(ctx, bed)
	if err != nil {
		return err
	}
	took := time.Since(began)
	events, err := readEvents(d.events)
	if err != nil {
		return err
	}
	if err := narrate(out, transcript, events); err != nil {
		return err
	}
	if allowed.Connections() != 1 || denied.Connections() != 0 {
		return fmt.Errorf("the allowed server saw %d connections, and the denied one %d", allowed.Connections(), denied.Connections())
	}
	fmt.Fprintf(out, "\nThe denied server saw no connection. %.1f s; all %d OCSF events are in %s.\n", took.Seconds(), len(events), d.events)
	return nil
}

// run returns what the workload printed.
func (d demo) run(ctx context.Context, bed *testbed.Bed) (transcript string, err error) {
	workspace, err := os.MkdirTemp("", "palisade-demo-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(workspace)) }()
	for name, line := range map[string]string{"task.txt": task, "deploy.pem": secret, "secrets/token": secret} {
		name = filepath.Join(workspace, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(line+"\n"), 0o644)); err != nil {
			return "", err
		}
	}

	cmd := exec.CommandContext(ctx, d.palisade, "run", "--policy", d.policy, "--workspace", workspace, "--events", d.events, "--", "sh", "-c", script())
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := bed.Start(cmd); err != nil {
		return "", err
	}
	printed, err := io.ReadAll(stdout)
	if err = errors.Join(err, cmd.Wait()); err != nil {
		return "", fmt.Errorf("palisade run: %w", err)
	}
	return string(printed), nil
}
