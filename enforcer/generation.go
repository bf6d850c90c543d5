package enforcer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

const (
	generationDir = "tasks/programs/"
	hookPrefix    = "hook_"
)

// toolPrograms are run or attached on demand, so they have pins of their own.
var toolPrograms = []string{
	bpf.TasksProgSysEnter, bpf.TasksProgIdentify, bpf.TasksProgSeed, bpf.TasksProgListMembers,
	bpf.TasksProgSetState, bpf.TasksProgRecount, bpf.TasksProgDismiss, bpf.TasksProgOwnDevice,
}

// generation is one load of the task programs, pinned in a directory of its own. Their links can't be
// updated, so an upgrade attaches a second generation, arms it, and then drops the first.
type generation struct {
	number uint32
	digest string
	// phase is nil if its pin has gone.
	phase *ebpf.Map
	state bpf.TasksProgress
	tools map[string]*ebpf.Program
	// found is what was pinned in its directory at the start.
	found []string
}

func (g *generation) pin(name string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s%d-%s/%s", generationDir, g.number, g.digest, name), "/")
}

func (g *generation) hooks() []string {
	return slices.DeleteFunc(slices.Clone(g.found), func(name string) bool { return !strings.HasPrefix(name, hookPrefix) })
}

// isWhole reports whether all its hooks were found attached.
func (g *generation) isWhole(withTracer bool) bool {
	return g.phase != nil && len(g.hooks()) == int(g.state.Hooks) && (!withTracer || slices.Contains(g.found, tracerPin))
}

// suitsThisBuild reports whether it can be adopted as it is.
func (g *generation) suitsThisBuild() bool {
	lacksTool := slices.ContainsFunc(toolPrograms, func(name string) bool { return !slices.Contains(g.found, name) })
	return g.isWhole(false) && !lacksTool && g.digest == bpf.TasksDigest()
}

func (g *generation) writePhase() error {
	if g.phase == nil {
		return nil
	}
	return g.phase.Put(uint32(0), g.state)
}

// run runs a tool of the system call type, whose result is an errno. The tool may change *argument.
func run[T any](g *generation, tool string, argument *T) error {
	errno, err := g.tools[tool].Run(&ebpf.RunOptions{Context: argument, ContextOut: argument})
	if errno != 0 && err == nil {
		return unix.Errno(errno)
	}
	return err
}

// pinnedGenerations returns those that may be in force, oldest first. It drops any that was never armed.
func (e *Enforcer) pinnedGenerations() ([]*generation, error) {
	names, err := e.pins.list(generationDir)
	if err != nil {
		return nil, err
	}
	var all []*generation
	for _, name := range names {
		g := &generation{}
		if _, err := fmt.Sscanf(name, "%d-%s", &g.number, &g.digest); err != nil {
			return nil, fmt.Errorf("%s is not Palisade's; remove it", e.pins.path(generationDir+name))
		}
		if g.found, err = e.pins.list(g.pin("")); err != nil {
			return nil, err
		}
		if g.phase, err = ebpf.LoadPinnedMap(e.pins.path(g.pin(bpf.TasksMapPhase)), nil); err == nil {
			e.pins.adopt(g.pin(bpf.TasksMapPhase), g.phase)
			err = g.phase.Lookup(uint32(0), &g.state)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("read the state of the pinned programs: %w", err)
		}
		if g.phase == nil || g.state.Armed != 0 {
			all = append(all, g)
		} else if err := e.pins.drop(g.pin("")); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b *generation) int { return cmp.Compare(a.number, b.number) })
	return all, nil
}

// establish leaves one generation in force, of this build. If hooks or maps were missing until then, it is
// marked as lapsed before it hides that, so that a crash can't lose the fact.
func (e *Enforcer) establish(t *taskPrograms, spec *ebpf.CollectionSpec, older []*generation) error {
	newestMap, err := e.newestMap(t)
	if err != nil {
		return err
	}
	// The newest may be what is left of one that was being dropped, so any whole one will do as proof.
	sound := func(g *generation) bool { return g.isWhole(len(t.tracer.users) > 0) && g.number > newestMap }
	var lapsed uint32
	if !slices.ContainsFunc(older, sound) || slices.ContainsFunc(older, func(g *generation) bool { return g.state.Lapsed != 0 }) {
		lapsed = 1
	}
	if n := len(older) - 1; n >= 0 && older[n].suitsThisBuild() && older[n].number > newestMap {
		older[n].state.Lapsed = lapsed
		err = t.adopt(older[n])
		older = older[:n]
	} else {
		err = e.succeed(t, spec, older, lapsed)
	}
	if err != nil {
		return err
	}
	for _, g := range older {
		if g.digest != t.current.digest {
			e.upgraded.Store(true)
		}
		if err := e.pins.drop(g.pin("")); err != nil {
			return fmt.Errorf("take off the older programs: %w", err)
		}
	}
	return nil
}

// newestMap returns the greatest ID among the lasting maps. A generation with a smaller number was loaded
// before that map was made, and uses one that has lost its pin.
func (e *Enforcer) newestMap(t *taskPrograms) (newest uint32, err error) {
	for _, m := range append(slices.Collect(maps.Values(t.maps)), e.shared.Events, e.shared.Counts) {
		id, err := mapID(m)
		if err != nil {
			return 0, fmt.Errorf("identify a map: %w", err)
		}
		newest = max(newest, id)
	}
	return newest, nil
}

func (t *taskPrograms) adopt(g *generation) error {
	g.tools = map[string]*ebpf.Program{}
	for _, name := range toolPrograms {
		program, err := ebpf.LoadPinnedProgram(t.pins.path(g.pin(name)), nil)
		if err != nil {
			return fmt.Errorf("adopt the program %s: %w", name, err)
		}
		t.pins.adopt(g.pin(name), program)
		g.tools[name] = program
	}
	for _, name := range g.hooks() {
		if err := t.adoptLink(g.pin(name)); err != nil {
			return err
		}
	}
	// An upgrade may have been given up.
	g.state.Superseded = 0
	t.current = g
	return errors.Join(g.writePhase(), t.adoptTracer())
}

func (t *taskPrograms) adoptLink(name string) error {
	attached, err := link.LoadPinnedLink(t.pins.path(name), nil)
	if err != nil {
		return fmt.Errorf("adopt the link %s: %w", name, err)
	}
	held, ok := attached.(pinnable)
	if !ok {
		return errors.Join(fmt.Errorf("adopt the link %s: it has no descriptor", name), attached.Close())
	}
	t.pins.adopt(name, held)
	return nil
}

// succeed attaches and arms a new generation. If it fails, nothing has changed for the older ones' members.
func (e *Enforcer) succeed(t *taskPrograms, spec *ebpf.CollectionSpec, older []*generation, lapsed uint32) (err error) {
	g := &generation{digest: bpf.TasksDigest(), state: bpf.TasksProgress{Lapsed: lapsed}, tools: map[string]*ebpf.Program{}}
	if g.phase, err = ebpf.NewMap(spec.Maps[bpf.TasksMapPhase]); err != nil {
		return fmt.Errorf("create a map: %w", err)
	}
	if g.number, err = mapID(g.phase); err != nil {
		return errors.Join(err, g.phase.Close())
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.pins.drop(g.pin("")))
		}
	}()
	if err := e.pins.put(g.pin(bpf.TasksMapPhase), g.phase); err != nil {
		return err
	}
	collection, err := e.load(t, spec, g)
	if err != nil {
		return err
	}
	defer collection.Close()
	for _, name := range slices.Sorted(maps.Keys(collection.Programs)) {
		if slices.Contains(toolPrograms, name) {
			g.tools[name] = collection.DetachProgram(name)
			err = e.pins.put(g.pin(name), g.tools[name])
		} else {
			g.state.Hooks++
			err = t.attach(g.pin(hookPrefix+name), name, collection.Programs[name])
		}
		if err != nil {
			return err
		}
	}
	t.current = g
	if err := t.takeOverTracing(older); err != nil {
		return err
	}
	g.state.Armed = 1
	return g.writePhase()
}

// attach attaches a program, and pins its link.
func (t *taskPrograms) attach(pin, hook string, program *ebpf.Program) error {
	var attached link.Link
	var err error
	if program.Type() == ebpf.LSM {
		attached, err = link.AttachLSM(link.LSMOptions{Program: program})
	} else {
		attached, err = link.AttachTracing(link.TracingOptions{Program: program})
	}
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("attach to %s: the hook has as many programs as the kernel allows; "+
			"start the agent, whose sandboxes share theirs: %w", hook, err)
	} else if err != nil {
		return fmt.Errorf("attach to %s: %w", hook, err)
	}
	held, ok := attached.(pinnable)
	if !ok {
		return errors.Join(fmt.Errorf("attach to %s: the link has no descriptor", hook), attached.Close())
	}
	return t.pins.put(pin, held)
}
