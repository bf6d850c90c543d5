package enforcer

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// linkHook is one direction of a link.
type linkHook struct {
	direction bpf.NetworkDirection
	program   string
	tcx       ebpf.AttachType
	parent    uint32 // under clsact
}

var linkHooks = [...]linkHook{
	{bpf.NetworkDirectionFROM_SANDBOX, bpf.NetworkProgFromSandbox, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS},
	{bpf.NetworkDirectionTO_SANDBOX, bpf.NetworkProgToSandbox, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS},
}

// finding is what was wrong with a hook, in words.
type finding string

const (
	inPlace   finding = ""
	missing   finding = "was missing"
	displaced finding = "was not the first"
	replaced  finding = "had been replaced"
)

// attacher is a way of putting programs on links. The caller holds the link's lock.
type attacher interface {
	// secure makes program the first on a hook, with no moment at which one that was there is off. It runs inside the link's namespace.
	secure(l *guardedLink, hook linkHook, program networkProgram) (finding, error)
	detach(l *guardedLink) error
	// tidy clears what is left of a link that has no owner, if the link has been deleted.
	tidy(l *guardedLink) error
	// detachStrays takes the programs off links that are not in the set, as far as they can be found.
	detachStrays() error
}

// secure puts the programs first on a link, and says what was wrong. A link that is gone is disowned, and gives ENODEV.
func (n *networkPart) secure(l *guardedLink) (faults []Fault, err error) {
	programs, err := n.programs(flowObject)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	err = l.within(func() (err error) {
		for _, hook := range linkHooks {
			found, failed := n.attacher.secure(l, hook, programs[hook.program])
			if failed != nil {
				err = errors.Join(err, fmt.Errorf("attach the %s program: %w", hook.program, failed))
			}
			// The first look after an upgrade finds the earlier build's program.
			if found != inPlace && (found != replaced || !l.inOrder.IsZero() || failed != nil) {
				faults = append(faults, l.fault(fmt.Sprintf("the %s program of link %d %s", hook.program, l.key.Index, found), failed))
			}
		}
		return err
	})
	if errors.Is(err, unix.ENODEV) {
		return nil, errors.Join(err, n.disown(l), n.attacher.tidy(l))
	} else if err == nil {
		l.inOrder = start
	}
	return faults, err
}

func (l *guardedLink) fault(what string, err error) Fault {
	fault := Fault{Sandbox: l.owner, What: what, Err: err}
	if !l.inOrder.IsZero() {
		fault.Window = time.Since(l.inOrder)
	}
	return fault
}

// repairLinks checks each link whose namespace it can enter, and that nothing else is working on.
func (e *Enforcer) repairLinks() (faults []Fault) {
	n := e.network.part.Load()
	if n == nil {
		return nil
	}
	for _, l := range n.links.all() {
		if l.mu.TryLock() {
			faults = append(faults, n.repairLink(l)...)
			n.links.unlock(l)
		}
	}
	return faults
}

func (n *networkPart) repairLink(l *guardedLink) []Fault {
	if l.owner == 0 {
		_ = n.attacher.tidy(l) // no control depends on it, and the next check tries again
		return nil
	}
	faults, err := n.secure(l)
	if err != nil && len(faults) == 0 && !errors.Is(err, unix.ENODEV) && !errors.Is(err, errNamespaceUnknown) {
		return []Fault{l.fault(fmt.Sprintf("link %d could not be checked", l.key.Index), err)}
	}
	return faults
}

// unloadNetwork takes the programs off all links.
func (e *Enforcer) unloadNetwork() error {
	n := e.network.part.Load()
	if n == nil {
		return nil
	}
	n.diagrams.releasing.Wait()
	// A filter that can't be reached stays, and from here on passes everything.
	if err := n.maps[bpf.NetworkMapUnloaded].Put(uint32(0), uint32(1)); err != nil {
		return fmt.Errorf("switch the network programs off: %w", err)
	}
	err := n.links.each(func(l *guardedLink) error { return errors.Join(n.attacher.detach(l), n.disown(l)) })
	return errors.Join(err, n.attacher.detachStrays())
}
