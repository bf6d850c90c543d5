package monitor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/sensor"
)

const (
	// claimRound is how often a flow that goes on is claimed again. The host remembers a claim for four times as long.
	claimRound = 15 * time.Second
	// eventWait is how long claims wait for the events before them, which tell the host of their processes.
	eventWait = time.Second
	// claimPause lets claims gather, as each write to the host costs a VM exit.
	claimPause = 5 * time.Millisecond
)

// claimer passes the kernel's claims on. If it fails, the host is told why, and the rest of the sensor goes on.
type claimer struct {
	// batches holds claims until there is a host to send them to. Later ones wait in the kernel.
	batches chan []*api.Claim
	// ready says that batches has one.
	ready    chan struct{}
	stopping atomic.Bool
	reading  sync.WaitGroup

	mu sync.Mutex
	// programs and ring are nil unless the kernel is being watched.
	programs *enforcer.Claims
	ring     *sensor.ClaimRing
	failure  error
	round    time.Time
}

func newClaimer() *claimer {
	return &claimer{batches: make(chan []*api.Claim, 1), ready: make(chan struct{}, 1)}
}

// claimerOf returns one that never claims if the kernel has none.
func claimerOf(options Options) *claimer {
	if k, ok := options.Kernel.(interface{ claimer() *claimer }); ok && options.LSM == nil {
		return k.claimer()
	}
	c := newClaimer()
	c.failure = options.LSM
	return c
}

// start does nothing if the claims have started already. events is the ring of the kernel's events.
func (c *claimer) start(e *enforcer.Enforcer, cgroup string, events *sensor.Ring) {
	c.mu.Lock()
	started := c.ring != nil
	c.mu.Unlock()
	if started {
		return
	}
	var ring *sensor.ClaimRing
	programs, err := e.WatchFlows(cgroup) // slow, so heartbeats must not wait for it
	if err == nil {
		ring, err = sensor.NewClaimRing(programs.Ring())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure = err; err != nil {
		return
	}
	if c.stopping.Load() {
		c.failure = ring.Close()
		return
	}
	c.programs, c.ring, c.round = programs, ring, time.Time{}
	c.reading.Go(func() {
		err := c.read(ring, events)
		c.mu.Lock()
		defer c.mu.Unlock()
		if err = errors.Join(err, ring.Close()); err != nil {
			c.programs, c.failure = nil, err
		}
		c.ring = nil
	})
}

func (c *claimer) read(ring *sensor.ClaimRing, events *sensor.Ring) error {
	for last := false; !last; time.Sleep(claimPause) {
		if err := ring.Wait(); err != nil {
			return err
		}
		last = c.stopping.Load()
		batch := ring.Take()
		if len(batch) == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), eventWait)
		_ = events.Sync(ctx) // a claim that overtakes them only lacks its program
		cancel()
		c.batches <- batch
		select {
		case c.ready <- struct{}{}:
		default:
		}
	}
	return nil
}

// finish returns once the last claims are sent, or are sure to be before the next status.
func (c *claimer) finish() error {
	var err error
	c.mu.Lock()
	if c.stopping.Store(true); c.ring != nil {
		err = c.ring.Interrupt()
	}
	c.mu.Unlock()
	if err == nil {
		c.reading.Wait()
	}
	return err
}

// renew makes the next status start a round, for a host that knows of no flow.
func (c *claimer) renew() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.round = time.Time{}
}

// status starts a round if one is due. Rounds so keep step with heartbeats, by which the host ages claims.
func (c *claimer) status() *api.ClaimStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	status, err := &api.ClaimStatus{}, c.failure
	if c.programs != nil {
		if status.Dropped, err = c.programs.Dropped(); err == nil && time.Since(c.round) >= claimRound {
			if err = c.programs.NewRound(); err == nil {
				c.round = time.Now()
			}
		}
		status.Watching = err == nil
	}
	if err != nil {
		status.Failure = errorText(err)
	}
	return status
}

// queueClaims is called with the lock for writing held.
func (s *stream) queueClaims() {
	select {
	case batch := <-s.claims.batches:
		for _, claim := range batch {
			_ = s.queue(&api.SensorMessage{Body: &api.SensorMessage_Claim{Claim: claim}}) // it is small
		}
	default:
	}
}
