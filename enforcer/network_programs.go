package enforcer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// networkObject is a set of programs that are loaded together, when a sandbox first needs one of them.
type networkObject struct {
	name string
	read func() (*ebpf.CollectionSpec, error)
	// stages gives the programs that packets are handed to their places, and errands names those that user space runs.
	stages  map[string]bpf.NetworkStage
	errands []string
}

var (
	flowObject = &networkObject{"flow", bpf.LoadNetwork, map[string]bpf.NetworkStage{
		bpf.NetworkProgJudge:       bpf.NetworkStageSTAGE_JUDGE,
		bpf.NetworkProgFromSandbox: bpf.NetworkStageSTAGE_FROM_SANDBOX,
		bpf.NetworkProgToSandbox:   bpf.NetworkStageSTAGE_TO_SANDBOX,
	}, []string{bpf.NetworkProgEndFlows}}
	dnsObject = &networkObject{"lookup", bpf.LoadDns, map[string]bpf.NetworkStage{
		bpf.DnsProgDnsQuery: bpf.NetworkStageSTAGE_QUERY, bpf.DnsProgDnsAnswer: bpf.NetworkStageSTAGE_ANSWER,
	}, nil}
	inspectObject = &networkObject{"inspection", bpf.LoadInspect, map[string]bpf.NetworkStage{
		bpf.InspectProgInspectOut: bpf.NetworkStageSTAGE_INSPECT_OUT, bpf.InspectProgInspectIn: bpf.NetworkStageSTAGE_INSPECT_IN,
	}, nil}
	relayObject = &networkObject{"relay", bpf.LoadRelay, map[string]bpf.NetworkStage{
		bpf.RelayProgRelayOut: bpf.NetworkStageSTAGE_RELAY_OUT, bpf.RelayProgRelayIn: bpf.NetworkStageSTAGE_RELAY_IN,
	}, []string{bpf.RelayProgJudgeRelayed, bpf.RelayProgGrantRelayed}}

	networkObjects = []*networkObject{flowObject, dnsObject, inspectObject, relayObject}
)

// programPins has a directory for each build, and in that one for each object.
const programPins = networkPins + "/programs"

// networkProgram is a loaded program, which the pins own.
type networkProgram struct {
	*ebpf.Program
	id ebpf.ProgramID
}

type networkPrograms map[string]networkProgram

type loadedObject struct {
	mu sync.Mutex
	// programs is nil until they are in force.
	programs networkPrograms
}

// programs returns an object's programs. The first call puts them in force.
func (n *networkPart) programs(object *networkObject) (networkPrograms, error) {
	loaded := n.objects[object]
	loaded.mu.Lock()
	defer loaded.mu.Unlock()
	if loaded.programs != nil {
		return loaded.programs, nil
	}
	programs, err := n.obtain(object)
	if err == nil {
		err = n.register(object, programs)
	}
	return loaded.programs, err
}

// register hands packets to programs. Those of two builds work together, as they share all lasting maps.
func (n *networkPart) register(object *networkObject, programs networkPrograms) error {
	for name, stage := range object.stages {
		if err := n.maps[bpf.NetworkMapStages].Put(uint32(stage), programs[name].Program); err != nil {
			return fmt.Errorf("register the %s programs: %w", object.name, err)
		}
	}
	n.objects[object].programs = programs
	return nil
}

// obtain adopts this build's programs if they are all pinned, and else loads and pins them.
func (n *networkPart) obtain(object *networkObject) (networkPrograms, error) {
	pins, dir := n.enforcer.pins, programPins+"/"+n.build+"/"+object.name
	names := slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(object.errands), maps.Keys(object.stages))))
	pinned, err := pins.list(dir)
	if err != nil {
		return nil, err
	}
	open := func(name string) (*ebpf.Program, error) {
		program, err := ebpf.LoadPinnedProgram(pins.path(dir+"/"+name), nil)
		if err == nil {
			pins.adopt(dir+"/"+name, program)
		}
		return program, err
	}
	if !slices.Equal(pinned, names) {
		collection, err := n.load(object)
		if err != nil {
			return nil, fmt.Errorf("load the network's %s programs (they need Linux 6.1 or later with BTF, and no confidentiality lockdown): %w", object.name, err)
		}
		defer collection.Close()
		open = func(name string) (*ebpf.Program, error) {
			program := collection.DetachProgram(name)
			return program, pins.put(dir+"/"+name, program)
		}
	}
	programs := networkPrograms{}
	for _, name := range names {
		program, err := open(name)
		if err == nil {
			programs[name], err = identify(program)
		}
		if err != nil {
			return nil, fmt.Errorf("keep the program %s: %w", name, err)
		}
	}
	return programs, nil
}

func identify(program *ebpf.Program) (networkProgram, error) {
	info, err := program.Info()
	if err != nil {
		return networkProgram{}, err
	}
	id, _ := info.ID() // every supported kernel has it
	return networkProgram{program, id}, nil
}

func (n *networkPart) load(object *networkObject) (*ebpf.Collection, error) {
	spec, err := object.read()
	if err != nil {
		return nil, err
	}
	e := n.enforcer
	e.mu.Lock()
	defer e.mu.Unlock()
	if object == flowObject {
		kernel, err := e.kernel.Kernel()
		if err == nil {
			err = spec.Variables[bpf.NetworkVarDirectLoads].Set(arity(kernel, "bpf_cast_to_kern_ctx") != 0)
		}
		if err != nil {
			return nil, err
		}
	}
	options := e.collectionOptions(spec)
	for name, shared := range n.maps {
		if m := spec.Maps[name]; m != nil {
			m.MaxEntries, options.MapReplacements[name] = shared.MaxEntries(), shared
		}
	}
	return ebpf.NewCollectionWithOptions(spec, *options)
}

// adoptPrograms has this build's programs take the place of each object in use. None does unless all load.
func (n *networkPart) adoptPrograms() error {
	obtained := map[*networkObject]networkPrograms{}
	for _, object := range networkObjects {
		if !n.inUse(object) {
			continue
		}
		var err error
		if obtained[object], err = n.obtain(object); err != nil {
			return err
		}
	}
	for object, programs := range obtained {
		if err := n.register(object, programs); err != nil {
			return err
		}
	}
	return nil
}

// inUse asks the pins too, as the kernel empties the stages if they lose their own.
func (n *networkPart) inUse(object *networkObject) bool {
	for _, stage := range object.stages {
		if hasKey(n.maps[bpf.NetworkMapStages], uint32(stage)) {
			return true
		}
	}
	builds, _ := n.enforcer.pins.list(programPins) // dropOtherBuilds reports a failure
	return slices.ContainsFunc(builds, func(build string) bool {
		objects, _ := n.enforcer.pins.list(programPins + "/" + build)
		return slices.Contains(objects, object.name)
	})
}

// dropOtherBuilds unpins the programs that this build's have replaced.
func (n *networkPart) dropOtherBuilds() error {
	builds, err := n.enforcer.pins.list(programPins)
	for _, build := range builds {
		if build == n.build {
			continue
		}
		if !strings.HasPrefix(build, bpf.NetworkDigest()) {
			n.enforcer.upgraded.Store(true)
		}
		err = errors.Join(err, n.enforcer.pins.drop(programPins+"/"+build))
	}
	return err
}
