// Command orchestrator runs one job under a policy, by way of a running agent,
// and prints what the job was denied. It shows the order of calls that leaves
// no moment without rules. As root:
//
//	go run ./examples/orchestrator examples/jail.yaml cat /etc/shadow
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/exporters"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: orchestrator POLICY COMMAND [ARG]...")
		os.Exit(2)
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	code, err := runJob(ctx, client.New(client.SocketPath()), os.Args[1], os.Args[2:], os.Stderr)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orchestrator:", err)
		code = 125
	}
	os.Exit(code)
}

// runJob returns the job's exit code, once all its denials are in log.
func runJob(ctx context.Context, agent *client.Client, policyName string, argv []string, log io.Writer) (int, error) {
	policy, err := client.Policy(policyName)
	if err != nil {
		return 0, err
	}

	// The job waits for a line before it starts. Its network namespace is its own, and empty.
	job := exec.Command("/bin/sh", append([]string{"-c", `read -r _ && exec "$@"`, "job"}, argv...)...)
	job.Stdout, job.Stderr = os.Stdout, os.Stderr
	job.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	start, err := job.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := job.Start(); err != nil {
		return 0, err
	}

	// When Attach returns, the rules hold. If it fails, the job must not start.
	id := fmt.Sprint("job-", job.Process.Pid)
	attached, err := agent.Attach(ctx, &api.AttachRequest{
		Id: id, Policy: policy, Pid: uint32(job.Process.Pid), Labels: map[string]string{"agent": "example"},
	})
	if err != nil {
		start.Close()
		_ = job.Wait() // it fails, for want of its line
		return 0, err
	}
	for _, warning := range attached.Warnings {
		fmt.Fprintln(log, "warning:", warning)
	}
	instance := attached.GetSandbox().GetSandbox().GetInstance()

	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	watched := make(chan error, 1)
	go func() {
		watched <- printEvents(watching, agent, &api.EventsRequest{Instance: instance, Cursor: attached.Cursor, Denied: true, Follow: true}, log)
	}()

	// Stop reaches every process of the job, where a signal would reach the first.
	defer context.AfterFunc(ctx, func() {
		request := &api.ActRequest{Selector: &api.Selector{Ids: []string{id}}, Reason: "interrupted"}
		if _, err := agent.Stop(watching, request); err != nil {
			fmt.Fprintln(os.Stderr, "orchestrator:", err)
		}
	})()

	fmt.Fprintln(start)
	start.Close()
	if err := job.Wait(); job.ProcessState == nil {
		return 0, err
	}
	code := job.ProcessState.ExitCode()
	if status, ok := job.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}

	// Finish kills what the agent can trace of the job. The events end with the sandbox.
	if _, err := agent.Finish(watching, &api.FinishRequest{Id: id, Instance: instance, ExitCode: int32(code)}); err != nil {
		return 0, err
	}
	return code, <-watched
}

func printEvents(ctx context.Context, agent *client.Client, request *api.EventsRequest, log io.Writer) error {
	// An event holds the sandbox's own text. This exporter makes it safe to print.
	text := exporters.NewText(log, exporters.WithAll())
	for event, err := range agent.Events(ctx, request) {
		if errors.Is(err, client.ErrSkipped) {
			fmt.Fprintln(log, "warning:", err)
			continue
		}
		if err == nil {
			err = errors.Join(text.Export(event), text.Flush())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
