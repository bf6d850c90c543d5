package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newEventsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events [ID... | --label K=V...] [flags]",
		Short: "Print stored events, or sum up what was denied",
		Long: `Events prints what the agent has stored, oldest first, also for sandboxes that
have ended. With -o json each line is an OCSF event. With no agent up, it reads
the spool in --state-dir.

--summary fits what was denied on one screen, with the rule that is responsible,
or the rule or grant that would allow it. Of the sandboxes that have had one ID,
it takes the latest.`,
		Example: `  palisade events job-42 --denied --summary
  palisade events --label tenant=acme --since 1h --denied
  palisade events --follow --since 0s -o json | jq .message`,
	}
	request := &api.EventsRequest{}
	var since string
	flags := cmd.Flags()
	labels := flags.StringArray("label", nil, "only events with the label `K=V`; if repeated, all must match")
	addOnceFlag(cmd, &request.Instance, "instance", "only the sandbox with this `INSTANCE`; --follow ends when it does")
	addOnceFlag(cmd, &since, "since", "only events of the last `DURATION`, or since an RFC 3339 time")
	flags.BoolVar(&request.Denied, "denied", false, "only denials and kills, audited ones too")
	flags.BoolVarP(&request.Follow, "follow", "f", false, "wait for more, across restarts of the agent")
	summarize := flags.Bool("summary", false, "group the denials, and say what would allow them")
	stateDir := addStateDirFlag(cmd)
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) (err error) {
		if request.Selector, err = selectSandboxes(ids, *labels); err != nil {
			return usageError(cmd, err)
		}
		if request.Since, err = parseSince(since); err != nil {
			return usageError(cmd, err)
		}
		if *summarize && request.Follow {
			return usageError(cmd, errors.New("--summary doesn't go with --follow"))
		}
		read := func(take func(*api.EventsResponse) error) error {
			return readEvents(cmd.Context(), *stateDir, request, take)
		}
		if *summarize {
			// Lookups that were allowed, breaches and stops are part of the answer.
			request.Denied = false
			return showSummary(env, *format, request, read)
		}
		return showEvents(env, *format, read)
	}
	return cmd
}

func parseSince(text string) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return timestamppb.New(time.Now().Add(-d)), nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return nil, fmt.Errorf("--since takes a duration such as 90m, or a time such as 2030-01-31T08:00:00Z, not %q", text)
	}
	return timestamppb.New(t), nil
}

// eventSource passes each batch of the selected events to take.
type eventSource func(take func(*api.EventsResponse) error) error

// readEvents asks the agent, or with none up reads its spool.
func readEvents(ctx context.Context, stateDir string, request *api.EventsRequest, take func(*api.EventsResponse) error) error {
	service, absent := control.Dial(ctx, client.SocketPath())
	if absent == nil {
		return service.Events(ctx, request, take)
	}
	if !errors.Is(absent, control.ErrNoAgent) {
		return absent
	}
	stored, err := spool.OpenReadOnly(filepath.Join(stateDir, agent.SpoolName))
	if err != nil {
		return fmt.Errorf("%w, and its events can't be read: %w; check --state-dir", absent, err)
	}
	defer stored.Close()
	return control.ReadEvents(ctx, stored, request, take)
}

func showEvents(env *environment, format outputFormat, read eventSource) error {
	out := bufio.NewWriter(env.stdout)
	exporter := exporters.NewText(out, exporters.WithAll())
	if format == outputJSON {
		exporter = exporters.NewOCSF(out)
	}
	printed := 0
	err := read(func(batch *api.EventsResponse) error {
		if batch.Skipped > 0 {
			warn(env, fmt.Sprintf("the spool has discarded %d events here, selected or not", batch.Skipped))
		}
		for _, event := range batch.Events {
			if err := exporter.Export(event); err != nil {
				return err
			}
		}
		printed += len(batch.Events)
		return errors.Join(exporter.Flush(), out.Flush())
	})
	if err == nil && printed == 0 {
		remark(env, "no stored event matches")
	}
	return err
}
