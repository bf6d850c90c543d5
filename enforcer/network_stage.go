package enforcer

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// stagePrograms gives an object's programs their places among the stages.
type stagePrograms map[bpf.NetworkStage]*ebpf.Program

func (p *networkPrograms) register(programs stagePrograms) error {
	for stage, program := range programs {
		if err := p.Stages.Put(uint32(stage), program); err != nil {
			return err
		}
	}
	return nil
}

// prepareStages loads what the sandbox needs beyond flow tracking, and gives it
// its tables. It runs before each link is added and each policy is put in force.
func (s *Sandbox) prepareStages(l table.Link, policy table.Network) error {
	return together(
		func() error { return s.addFlowTable(l.MaxFlows) },
		func() error { return s.addGrantTables(l) },
		func() error { return s.prepareRelay(l) },
		func() error { return s.prepareDNS(l) },
		func() error { return s.prepareInspection(policy) },
	)
}

// together runs steps at once. Each change to a map of maps waits for a grace period, and so the waits overlap.
func together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { errs[i] = step() })
	}
	running.Wait()
	return errors.Join(errs...)
}

// loadStage returns the Enforcer's one copy of an object that shares the maps of
// the network programs. The first call loads it, and registers its programs.
func loadStage[T any, P interface {
	*T
	io.Closer
}](s *Sandbox, name string, read func() (*ebpf.CollectionSpec, error), programs func(P) stagePrograms) (P, error) {
	p := s.network.programs
	once, _ := p.stages.LoadOrStore(name, sync.OnceValues(func() (P, error) {
		objects := P(new(T))
		if err := s.enforcer.loadBeside(p, read, objects); err != nil {
			return nil, fmt.Errorf("load the %s programs: %w", name, err)
		}
		if err := p.register(programs(objects)); err != nil {
			return nil, fmt.Errorf("register the %s programs: %w", name, err)
		}
		return objects, nil
	}))
	load, ok := once.(func() (P, error))
	if !ok {
		return nil, fmt.Errorf("two objects have the name %s", name)
	}
	return load()
}

func (e *Enforcer) loadBeside(p *networkPrograms, read func() (*ebpf.CollectionSpec, error), objects io.Closer) error {
	spec, err := read()
	if err != nil {
		return err
	}
	// The cache of the kernel's types is not safe for concurrent use.
	e.mu.Lock()
	defer e.mu.Unlock()
	options := e.collectionOptions(spec)
	for name, shared := range map[string]*ebpf.Map{
		"links": p.Links, "diagrams": p.Diagrams, "flow_tables": p.FlowTables, "handoff": p.Handoff, "stages": p.Stages,
		"inbound_shares": p.InboundShares, "grant_queues": p.GrantQueues, "grant_tables": p.GrantTables, "address_tables": p.AddressTables,
		"opening_tables": p.OpeningTables, "lanes": p.Lanes,
	} {
		if spec.Maps[name] != nil {
			options.MapReplacements[name] = shared
		}
	}
	if err := spec.LoadAndAssign(objects, options); err != nil {
		return err
	}
	e.keep(objects)
	p.learnShapes(spec)
	return nil
}
