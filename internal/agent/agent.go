package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/exporters/metrics"
	"github.com/palisade-sandbox/palisade/exporters/redact"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/catalog"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/sensor"
)

// DefaultStateDir is where the daemon keeps its spool, holds and pins.
const DefaultStateDir = "/var/lib/palisade"

// runtimeDir is where the socket is, unless it was moved.
const runtimeDir = "/run/palisade"

// privateSpoolBytes bounds a private agent's spool, as its directory is often in memory.
const privateSpoolBytes = 256 << 20

// Options configure an Agent.
type Options struct {
	StateDir string
	// PolicyDir holds the policies that sandboxes can name. It may be empty.
	PolicyDir string
	// ConfigFile may be empty too.
	ConfigFile string
	// Events is a file to which OCSF lines are added, "-" for Stdout, or empty.
	Events string
	Stdout *os.File
	// Socket is where the host's agent listens.
	Socket string
	// Private is for an agent that ends with its sandboxes. Nothing will adopt
	// them, so it writes no checkpoints.
	Private bool
	// Warn tells the operator of something that no caller is waiting to hear.
	Warn func(string)

	// unloading is set if the agent is opened only to be unloaded. It then has no policy directory to follow.
	unloading bool
}

// Agent is a host's agent. It is safe for concurrent use.
type Agent struct {
	options   Options
	config    config.Config
	catalog   *catalog.Catalog
	enforcer  *enforcer.Enforcer
	spool     *spool.Spool
	ring      *sensor.Ring
	redactor  *redact.Redactor
	metrics   *metrics.Metrics
	delivery  delivery
	own       *sensor.Stream // the events that have no sandbox
	workloads *workload.Host
	addresses network.HostWatcher
	sandboxes registry
	bundles   bundles
	holds     holds
	inventory inventory
	tables    memo[table.Table]
	networks  memo[table.Network]

	// life ends when the agent closes, fails or unloads. Its cause says which.
	life  context.Context
	leave context.CancelCauseFunc
	// calls is held for reading by whatever changes a sandbox, and for writing by Unload and Close.
	calls      sync.RWMutex
	background sync.WaitGroup
	ringDone   chan struct{}
	// reloading guards when the last reading of the policy directory began, and the errors that it found.
	reloading    sync.Mutex
	policiesRead time.Time
	problems     map[string]bool
	// closing is held by Unload and halt.
	closing sync.Mutex
	// firstCursor precedes the events of this agent. checkpointed is the cursor of its last checkpoint.
	firstCursor, checkpointed uint64
	complaints                complaints
	// repaired is when the programs were last checked.
	repaired atomic.Pointer[time.Time]
	// closers are closed last to first.
	closers []io.Closer
}

var _ control.Service = (*Agent)(nil)

var (
	errClosed   = errors.New("the agent is shutting down")
	errUnloaded = errors.New("the agent was unloaded")
)

// Open takes over the state directory, and adopts the sandboxes that an earlier agent left there.
func Open(options Options) (_ *Agent, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the agent must be root, to load eBPF programs; use sudo")
	}
	a := &Agent{options: options}
	a.life, a.leave = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			a.leave(err)
			err = errors.Join(err, a.release())
		}
	}()
	if err := a.acquire(); err != nil {
		return nil, err
	}
	if err := a.adopt(); err != nil {
		return nil, err
	}
	a.repaired.Store(new(time.Now()))
	a.delivery.start()
	a.background.Go(a.beat)
	a.background.Go(a.repair)
	a.background.Go(a.upkeep)
	if !options.Private && !options.unloading && len(a.config.Discover) > 0 {
		// A discovered VM runs unguarded for as long as its programs take to load.
		if err := a.enforcer.Preload(); err != nil {
			a.complain("discovery", err)
		}
		a.background.Go(a.discover)
	}
	return a, nil
}

// acquire opens all that the agent holds for its whole life.
func (a *Agent) acquire() (err error) {
	if a.options.ConfigFile != "" {
		if a.config, err = config.Load(a.options.ConfigFile); err != nil {
			return err
		}
	}
	if a.options.Private {
		// Its pins go with its directory.
		a.config.Pins, a.config.Spool.MaxBytes = "", cmp.Or(a.config.Spool.MaxBytes, privateSpoolBytes)
	}
	var problems []catalog.Problem
	if a.catalog, problems, err = catalog.Open(a.options.PolicyDir, CheckKeys); err != nil {
		return err
	}
	if err := a.checkDefaultPolicy(); err != nil {
		return err
	}
	pins, err := a.claimState()
	if err != nil {
		return err
	}
	limits := a.config.Spool
	if a.spool, err = spool.Open(filepath.Join(a.options.StateDir, SpoolName), spool.Options{MaxBytes: limits.MaxBytes, Keep: limits.Keep}); err != nil {
		return err
	}
	a.closers = append(a.closers, a.spool)
	a.firstCursor = a.spool.End()
	a.redactor, a.metrics = redact.New(!a.config.Redact.NoBuiltin, a.config.Redact.Patterns), metrics.New(a.measure)
	a.own = sensor.NewAgentStream(func(event *api.Event) { a.redactor.Event(event); a.store(event) })
	a.reportProblems(problems)
	if a.workloads, err = workload.NewHost(); err != nil {
		return err
	}
	a.closers = append(a.closers, a.workloads)
	if a.enforcer, err = enforcer.New(enforcer.Options{PinDir: pins}); err != nil {
		return err
	}
	a.closers = append(a.closers, a.enforcer)
	a.bundles.notes = a.enforcer

	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to protect it: %w", err)
	}
	for _, path := range []string{a.options.StateDir, pins, self, a.options.PolicyDir, a.options.ConfigFile} {
		if path == "" {
			continue
		}
		if err := a.enforcer.Protect(path); err != nil {
			return err
		}
	}
	if err := a.enforcer.SetDeviceDelegates(a.config.DeviceDelegates); err != nil {
		return err
	}
	if _, err := a.takeInventory(); err != nil {
		return err
	}
	return a.holds.load(a.enforcer, a.options)
}

// listen hands the ring's records to their sandboxes, until release.
func (a *Agent) listen() (err error) {
	if a.ring, err = sensor.NewRing(a.enforcer.Events()); err != nil {
		return err
	}
	a.ring.FollowClock()
	a.ringDone = make(chan struct{})
	go func() {
		err := a.ring.Run(func(record sensor.Record) {
			if s := a.sandboxes.numbered(record.Sandbox); s != nil {
				s.report.stream.AwaitClaim(record)
				s.takeRecord(record.Event)
			}
		}, a.commit)
		if err != nil {
			a.leave(fmt.Errorf("read the kernel's events: %w", err))
		}
		close(a.ringDone)
	}()
	return nil
}

// commit stores the events so far. The spool counts those that it can't, and upkeep reports them.
func (a *Agent) commit() { _ = a.spool.Flush() }

// enter admits a call that changes something. The call must end with a.calls.RUnlock.
func (a *Agent) enter() error {
	a.calls.RLock()
	if cause := context.Cause(a.life); cause != nil {
		a.calls.RUnlock()
		return unavailable(cause)
	}
	return nil
}

// Events implements control.Service.
func (a *Agent) Events(ctx context.Context, request *api.EventsRequest, send func(*api.EventsResponse) error) error {
	if a.life.Err() == nil {
		// What has happened by now is part of the answer.
		if err := a.ring.Sync(ctx); err != nil {
			return unavailable(err)
		}
	}
	return control.ReadEvents(ctx, a.spool, request, send)
}

// Close ends the agent and leaves enforcement on, unless Unload has taken it off.
func (a *Agent) Close() error { return errors.Join(a.halt(), a.release()) }

// halt ends all work, and stores the last events. The spool can still be read.
func (a *Agent) halt() error {
	a.closing.Lock()
	defer a.closing.Unlock()
	a.leave(errClosed)
	err := a.quiesce()
	if cause := context.Cause(a.life); errors.Is(cause, errClosed) {
		a.own.Host(changeEvent(api.ChangeKind_CHANGE_KIND_AGENT_STOP, motive{}, "enforcement stays on"))
	} else if !errors.Is(cause, errUnloaded) {
		err = errors.Join(err, cause)
	}
	if failure := a.checkpoint(); failure != nil {
		a.options.Warn(failure.Error())
	}
	return err
}

// quiesce waits for all work to end, once life has.
func (a *Agent) quiesce() (err error) {
	a.calls.Lock()
	sandboxes := a.sandboxes.all()
	a.calls.Unlock()
	a.background.Wait()
	for _, s := range sandboxes {
		s.mu.Lock()
		if !s.ended {
			err, s.ended = errors.Join(err, s.letGo()), true
		}
		s.mu.Unlock()
	}
	if a.ringDone != nil {
		if a.ring.Stop() == nil {
			<-a.ringDone
		}
		a.ringDone = nil
	}
	return err
}

func (a *Agent) release() error {
	err := errors.Join(a.quiesce(), a.stopSinks())
	for _, closer := range slices.Backward(a.closers) {
		err = errors.Join(err, closer.Close())
	}
	a.closers = nil
	return err
}
