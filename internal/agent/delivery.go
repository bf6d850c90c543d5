package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/sinks"
)

const (
	// deliveryPatience is how long the last events get to go out when the agent stops.
	deliveryPatience = 5 * time.Second
	// failurePatience is how long a sink may fail unreported, as a receiver that throttles makes it do.
	failurePatience = 5 * time.Second
	// lossInterval is the least time between two complaints that a sink loses events.
	lossInterval     = time.Minute
	defaultHeartbeat = time.Minute
	// eventsSink names the sink of the flag. No configured one can have that name.
	eventsSink = "--events"
)

// delivery is the agent's sinks.
type delivery struct {
	sinks []*sinks.Sink
	// finish has them deliver what is left, and abandon stops them.
	finish, abandon context.CancelFunc
	running         sync.WaitGroup

	mu sync.Mutex
	// These say, by name, when a sink's attempts began to fail, and when its loss last got a complaint.
	failingSince, lossTold map[string]time.Time
}

// store is every event's way into the spool.
func (a *Agent) store(event *api.Event) {
	a.metrics.Count(event)
	a.spool.Append(event)
}

// openSinks must come before any sandbox has a new event, as a sink that is new starts from here.
func (a *Agent) openSinks(reporters map[string]*reporter) error {
	source := sinks.Source{
		Spool: a.spool, Dir: filepath.Join(a.options.StateDir, sinksName), Start: a.firstCursor,
		Live: func() (live []sinks.Standing) {
			for _, s := range a.sandboxes.all() {
				live = append(live, s.report.standing())
			}
			return live
		},
		OnAttempt: a.reportAttempt, OnLoss: a.reportSinkLoss,
	}
	a.delivery.failingSince, a.delivery.lossTold = map[string]time.Time{}, map[string]time.Time{}
	for _, report := range reporters {
		source.AtStart = append(source.AtStart, report.standing())
	}
	add := func(sink *sinks.Sink, err error) error {
		if err == nil {
			a.delivery.sinks = append(a.delivery.sinks, sink)
		} else if a.options.unloading {
			a.options.Warn(err.Error())
			return nil
		}
		return err
	}
	var files []string
	for _, c := range a.config.Sinks {
		if err := add(sinks.Open(c, source)); err != nil {
			return fmt.Errorf("%s: %w", a.options.ConfigFile, err)
		}
		files = append(append(files, c.Path), c.Files()...)
	}
	if name := a.options.Events; name != "" {
		if err := add(sinks.OpenLines(eventsSink, name, a.options.Stdout, source)); err != nil {
			return err
		} else if name != "-" {
			files = append(files, name)
		}
	}
	return a.protectFiles(files)
}

// protectFiles keeps sandboxes from changing those of the files that are regular ones.
func (a *Agent) protectFiles(names []string) error {
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			if err := a.enforcer.Protect(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *delivery) start() {
	ctx, abandon := context.WithCancel(context.Background())
	finishing, finish := context.WithCancel(ctx)
	d.finish, d.abandon = finish, abandon
	for _, sink := range d.sinks {
		d.running.Go(func() { sink.Run(ctx, finishing) })
	}
}

// stopSinks lets them deliver what is left. One that is stuck in a write is left behind.
func (a *Agent) stopSinks() (err error) {
	d := &a.delivery
	if d.finish != nil {
		a.commit()
		d.finish()
		defer time.AfterFunc(deliveryPatience, d.abandon).Stop()
		defer d.abandon()
		stopped := make(chan struct{})
		go func() { d.running.Wait(); close(stopped) }()
		select {
		case <-stopped:
		case <-time.After(deliveryPatience + time.Second):
			return nil
		}
	}
	for _, sink := range d.sinks {
		if status := sink.Status(); a.options.Private && status.WaitingSinceUnixNano != 0 {
			a.options.Warn(fmt.Sprintf("sink %s has not delivered all events, and no agent stays to try again: %s", status.Name, cmp.Or(status.Failure, "it was too slow")))
		}
		err = errors.Join(err, sink.Close())
	}
	return err
}

func (a *Agent) reportAttempt(name string, err error) {
	d := &a.delivery
	d.mu.Lock()
	since := cmp.Or(d.failingSince[name], time.Now())
	if d.failingSince[name] = since; err == nil {
		delete(d.failingSince, name)
	}
	d.mu.Unlock()
	if err == nil {
		a.complain("sink "+name, nil)
	} else if time.Since(since) >= failurePatience {
		a.complain("sink "+name, fmt.Errorf("sink %s can't deliver, so its events wait in the spool: %w", name, err))
	}
}

// reportSinkLoss tells the other readers of the spool. Only the sink's own receiver gets the count.
func (a *Agent) reportSinkLoss(name string, finding *api.Event) {
	d := &a.delivery
	d.mu.Lock()
	due := time.Since(d.lossTold[name]) >= lossInterval
	if due {
		d.lossTold[name] = time.Now()
	}
	d.mu.Unlock()
	if due {
		detail := finding.GetFinding().GetDetail()
		if id := finding.GetSandbox().GetId(); id != "" {
			detail = fmt.Sprintf("sandbox %s: %s", id, detail)
		}
		a.own.Host(findingEvent(api.FindingKind_FINDING_KIND_DEGRADED, detail))
		a.options.Warn(detail)
	}
}

func (d *delivery) statuses() (all []*api.SinkStatus) {
	for _, sink := range d.sinks {
		all = append(all, sink.Status())
	}
	return all
}

// beat says that the agent lives, for as long as it does.
func (a *Agent) beat() {
	for sleep(a.life, cmp.Or(a.config.Heartbeat, defaultHeartbeat)) {
		beat := &api.Heartbeat{Sandboxes: uint32(len(a.sandboxes.all())), Sinks: a.delivery.statuses()}
		event := changeEvent(api.ChangeKind_CHANGE_KIND_HEARTBEAT, motive{}, fmt.Sprintf("sandboxes: %d", beat.Sandboxes))
		event.GetChange().Heartbeat = beat
		a.own.Host(event)
		a.commit()
	}
}
