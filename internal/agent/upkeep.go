package agent

import (
	"fmt"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
)

const (
	// upkeepInterval is how often attachments are checked, and so how long one can be missing.
	upkeepInterval = 2 * time.Second
	// checkpointRounds is how many intervals pass between checkpoints.
	checkpointRounds = 3
)

// repair keeps the programs attached, for the agent's life.
func (a *Agent) repair() {
	for sleep(a.life, upkeepInterval) {
		a.reportFaults(a.enforcer.Repair())
		a.repaired.Store(new(time.Now()))
		_, err := a.takeInventory()
		a.complain("devices", err)
	}
}

// upkeep does the rest of what serves all sandboxes. It can wait for the disk.
func (a *Agent) upkeep() {
	for round := 1; sleep(a.life, upkeepInterval); round++ {
		a.reportSpoolLosses()
		a.commit()
		if round%checkpointRounds == 0 {
			a.complain("events", a.checkpoint())
			a.complain("holds", a.holds.write())
			a.tables.sweep()
			a.networks.sweep()
			a.enforcer.ForgetTypes()
		}
	}
}

func (a *Agent) reportFaults(faults []enforcer.Fault) {
	var general error
	defer func() { a.complain("programs", general) }()
	for _, fault := range faults {
		var affected []*sandbox
		for _, s := range a.sandboxes.all() {
			if s.kernel.Number() == fault.Sandbox || fault.Sandbox == 0 && s.now().hasMembers() {
				affected = append(affected, s)
			}
		}
		if fault.Err != nil {
			cause := fmt.Errorf("%s, and can't be put right: %w", fault.What, fault.Err)
			if fault.Sandbox == 0 {
				general = cause
			}
			for _, s := range affected {
				a.background.Go(func() { _ = s.locked(func() error { s.degrade(cause); return nil }) })
			}
			continue
		}
		detail := fault.What + "; it was put right"
		if fault.Window != 0 {
			detail += fmt.Sprintf(" after at most %s", fault.Window.Round(time.Millisecond))
		}
		if fault.Sandbox == 0 {
			a.own.Host(findingEvent(api.FindingKind_FINDING_KIND_TAMPERING, detail))
			a.options.Warn(detail)
		}
		for _, s := range affected {
			s.report.finding(api.FindingKind_FINDING_KIND_TAMPERING, detail)
			if fault.Sandbox != 0 && !a.options.Private {
				s.warn(detail)
			}
		}
	}
}

func (a *Agent) reportSpoolLosses() {
	for _, loss := range a.spool.Losses() {
		cause := loss.Cause
		if s := a.sandboxes.named(loss.Sandbox.GetId()); s != nil && s.now().Instance == loss.Sandbox.GetInstance() && s.report.lost(loss.Events, cause) {
			continue
		}
		if loss.Sandbox != nil {
			cause = fmt.Sprintf("%s; they were those of sandbox %s, which has ended", cause, loss.Sandbox.GetId())
		}
		a.own.Lost(loss.Events, cause)
	}
}

// complaints holds, by topic, why the agent's last attempt failed.
type complaints struct {
	mu      sync.Mutex
	failing map[string]error
}

func (c *complaints) about(topic string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failing[topic]
}

// complain reports err, unless the last attempt on that topic failed too.
func (a *Agent) complain(topic string, err error) {
	c := &a.complaints
	c.mu.Lock()
	fresh := err != nil && c.failing[topic] == nil
	if c.failing == nil {
		c.failing = map[string]error{}
	}
	c.failing[topic] = err
	c.mu.Unlock()
	if fresh {
		a.own.Host(findingEvent(api.FindingKind_FINDING_KIND_DEGRADED, err.Error()))
		a.options.Warn(err.Error())
	}
}
