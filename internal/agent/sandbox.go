package agent

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/resolver"
	"github.com/palisade-sandbox/palisade/sensor"
	"github.com/palisade-sandbox/palisade/vmm"
)

// lossInterval is how often the host kernel's drop count is read.
const lossInterval = time.Second

// sandbox is one workload under one policy. Its life is launch, the session's
// Start, wait, stop, and, once the host's ring is drained, end.
type sandbox struct {
	host      *host
	spec      Spec
	footprint footprint
	kernel    *enforcer.Sandbox
	report    *reporter
	// fail has the sandbox stopped, as a control no longer holds.
	fail func(error)

	// These are set as launch gets to them.
	resolvers []netip.Addr
	link      *network.Link
	dns       *resolver.Relay
	inspects  bool
	session   *vmm.Session
	guest     *vmm.Guest
	watchers  []func() // each ends a goroutine and waits for it
}

func (h *host) newSandbox(spec Spec, f footprint, fail func(error)) (*sandbox, error) {
	kernel, err := h.enforcer.NewSandbox()
	if err != nil {
		return nil, err
	}
	identity := &api.Sandbox{Id: f.entry.ID(), Labels: spec.Labels, PolicyName: spec.Policy.Name(), PolicyVersion: spec.Policy.Version()}
	report := &reporter{stream: sensor.NewStream(identity, h.deliver)}
	report.stream.AddPolicy(spec.Policy.Tag(), spec.Policy.Name(), spec.Policy.Version(), spec.Policy.Rules())
	h.register(kernel.Number(), report)
	return &sandbox{host: h, spec: spec, footprint: f, kernel: kernel, report: report, fail: fail}, nil
}

// watchLoss reports the host's dropped records while the sandbox runs.
func (s *sandbox) watchLoss() {
	quit, done := make(chan struct{}), make(chan struct{})
	s.watchers = append(s.watchers, func() { close(quit); <-done })
	go func() {
		defer close(done)
		ticker := time.NewTicker(lossInterval)
		defer ticker.Stop()
		for {
			select {
			case <-quit:
				return
			case <-ticker.C:
				if err := s.account(false); err != nil {
					s.fail(err)
					return
				}
			}
		}
	}()
}

func (s *sandbox) account(final bool) error {
	counts, err := s.kernel.Counts()
	if err == nil {
		s.report.account(api.Source_SOURCE_HOST, counts.Generated, counts.Dropped, final)
	}
	return err
}

// wait returns the workload's exit code.
func (s *sandbox) wait(ctx context.Context) (int, error) {
	exit, err := s.session.Wait(ctx)
	if err == nil && s.guest != nil {
		err = s.guest.Drain(ctx)
	}
	// A guest that gives a reason for giving up has still ended its stream early.
	var ownOutput *fs.PathError
	gaveUp := s.spec.Machine.Boundary == vmm.VM && err != nil && ctx.Err() == nil && !errors.As(err, &ownOutput)
	if gaveUp || errors.Is(err, vmm.ErrGuestStream) {
		// The guest's console follows, which is for the operator alone.
		summary, _, _ := strings.Cut(err.Error(), "\n")
		s.report.finding(api.FindingKind_FINDING_KIND_GUEST_STREAM, summary)
	}
	if err == nil && exit.Message != "" {
		s.host.warn(exit.Message)
	}
	return exit.Code, err
}

// stop ends the sandbox's processes and removes its link. If it fails,
// something may still be running, so enforcement must stay on.
func (s *sandbox) stop() error {
	var err error
	if s.guest != nil {
		err = s.guest.Close()
	}
	if s.session != nil {
		err = errors.Join(err, s.session.Close())
	}
	err = errors.Join(err, s.footprint.group.Kill())
	for _, stop := range s.watchers {
		stop()
	}
	if s.dns != nil {
		err = errors.Join(err, s.dns.Close())
	}
	if s.link != nil {
		err = errors.Join(err, s.kernel.CloseLinks(), s.link.Close())
	}
	return err
}

// end reconciles the host's events with what its kernel generated, and sends the last event.
func (s *sandbox) end(exitCode int) error {
	err := s.account(true)
	s.report.end(exitCode)
	return err
}
