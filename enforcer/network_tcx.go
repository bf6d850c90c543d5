package enforcer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// tcxPins has a pin for each hook of each link.
const (
	tcxPins    = networkPins + "/tcx"
	tcxPinForm = "%d-%d-%d"
)

func tcxPin(key bpf.NetworkLinkKey, hook linkHook) string {
	return tcxPins + "/" + fmt.Sprintf(tcxPinForm, key.NamespaceCookie, key.Index, hook.direction)
}

// tcxLink is an attachment, which the pins own.
type tcxLink struct {
	link.Link
	id link.ID
}

// FD lets the pins hold it.
func (t tcxLink) FD() int {
	if raw, ok := t.Link.(interface{ FD() int }); ok {
		return raw.FD()
	}
	return -1
}

// tcxAttacher is for Linux 6.6 and later.
type tcxAttacher struct{ *networkPart }

func (a tcxAttacher) secure(l *guardedLink, hook linkHook, program networkProgram) (finding, error) {
	chain, err := link.QueryPrograms(link.QueryOptions{Target: int(l.key.Index), Attach: hook.tcx})
	if err != nil {
		return inPlace, err
	}
	ours := l.tcx[hook.direction]
	switch place := slices.IndexFunc(chain.Programs, func(p link.AttachedProgram) bool { id, ok := p.LinkID(); return ok && id == ours.id }); {
	case place < 0:
		return missing, a.attach(l, hook, program.Program)
	case place > 0:
		return displaced, a.moveToHead(l, hook, program.Program)
	case chain.Programs[0].ID != program.id:
		return replaced, ours.Update(program.Program)
	}
	return inPlace, nil
}

func (a tcxAttacher) attach(l *guardedLink, hook linkHook, program *ebpf.Program) error {
	attached, err := link.AttachTCX(link.TCXOptions{Interface: int(l.key.Index), Program: program, Attach: hook.tcx, Anchor: link.Head()})
	if err != nil {
		return err
	}
	info, err := attached.Info()
	if err != nil {
		return errors.Join(err, attached.Close())
	}
	held := tcxLink{attached, info.ID}
	if err := a.enforcer.pins.put(tcxPin(l.key, hook), held); err != nil {
		return err
	}
	l.tcx[hook.direction] = held
	return nil
}

// moveToHead goes by way of a stand-in that jumps to the program, as a chain can't hold a program twice.
func (a tcxAttacher) moveToHead(l *guardedLink, hook linkHook, program *ebpf.Program) (err error) {
	const drop = 2
	standIn, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "stand_in", Type: ebpf.SchedCLS, License: "Dual BSD/GPL", Instructions: asm.Instructions{
		asm.LoadMapPtr(asm.R2, a.maps[bpf.NetworkMapStages].FD()),
		asm.Mov.Imm(asm.R3, int32(flowObject.stages[hook.program])),
		asm.FnTailCall.Call(),
		asm.Mov.Imm(asm.R0, drop),
		asm.Return(),
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, standIn.Close()) }()
	old, err := link.NewFromID(l.tcx[hook.direction].id)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.Close()) }()
	if err := a.attach(l, hook, standIn); err != nil {
		return err
	}
	if err := old.Detach(); err != nil {
		return err
	}
	return l.tcx[hook.direction].Update(program)
}

func (a tcxAttacher) detach(l *guardedLink) error {
	// The direction that opens flows comes last, or replies would find none.
	for _, hook := range slices.Backward(linkHooks[:]) {
		if held := l.tcx[hook.direction]; held.Link != nil {
			if err := held.Detach(); err != nil {
				return fmt.Errorf("detach the %s program of link %d: %w", hook.program, l.key.Index, err)
			}
		}
	}
	return a.tidy(l)
}

func (a tcxAttacher) tidy(l *guardedLink) error {
	for _, hook := range linkHooks {
		held := l.tcx[hook.direction]
		if held.Link == nil {
			continue
		}
		if info, err := held.Info(); err != nil {
			return err
		} else if info.TCX().Ifindex != 0 {
			continue
		}
		l.tcx[hook.direction] = tcxLink{}
		if err := a.enforcer.pins.drop(tcxPin(l.key, hook)); err != nil {
			return err
		}
	}
	return nil
}

// detachStrays has nothing to do: each attachment has a pin, and so its link is in the set.
func (tcxAttacher) detachStrays() error { return nil }

// adoptTCX takes over the pinned attachments, and has them run this build's programs. That needs no namespace.
func (n *networkPart) adoptTCX() error {
	names, err := n.enforcer.pins.list(tcxPins)
	if err != nil || len(names) == 0 {
		return err
	}
	programs, err := n.programs(flowObject)
	if err != nil {
		return err
	}
	for _, name := range names {
		var key bpf.NetworkLinkKey
		var direction uint
		if _, err := fmt.Sscanf(name, tcxPinForm, &key.NamespaceCookie, &key.Index, &direction); err != nil || direction >= uint(len(linkHooks)) {
			return fmt.Errorf("the pin %s is not one of Palisade's; remove it", n.enforcer.pins.path(tcxPins+"/"+name))
		}
		hook := linkHooks[direction]
		if err := n.adoptAttachment(key, hook, programs[hook.program]); err != nil {
			return fmt.Errorf("adopt the %s program of link %d: %w", hook.program, key.Index, err)
		}
	}
	return nil
}

func (n *networkPart) adoptAttachment(key bpf.NetworkLinkKey, hook linkHook, program networkProgram) error {
	pins, name := n.enforcer.pins, tcxPin(key, hook)
	attached, err := link.LoadPinnedLink(pins.path(name), nil)
	if err != nil {
		return err
	}
	info, err := attached.Info()
	if err != nil {
		return errors.Join(err, attached.Close())
	}
	l := n.links.lock(key)
	defer n.links.unlock(l)
	l.tcx[hook.direction] = tcxLink{attached, info.ID}
	pins.adopt(name, l.tcx[hook.direction])
	if info.Program == program.id {
		return nil
	}
	// The link may have been deleted.
	if err := attached.Update(program.Program); !errors.Is(err, unix.ENOLINK) {
		return err
	}
	return nil
}
