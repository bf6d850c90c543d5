package monitor

import (
	"errors"
	"runtime/debug"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/sensor"
)

const (
	ringBytes = 2 << 20
	maxTasks  = 16 << 10
)

// kernel is the running kernel. Unless they are pinned, its programs go with this process.
type kernel struct {
	enforcer *enforcer.Enforcer
	sandbox  *enforcer.Sandbox
	ring     *sensor.Ring
	claims   *claimer

	cgroup    string
	protected []string
	confined  bool
}

// OpenKernel prepares to confine the tasks of a cgroup, other than this process,
// and to keep them from the protected paths. It fails if this kernel can't.
func OpenKernel(cgroup string, protected []string) (Kernel, error) {
	k, err := openKernel("")
	if err != nil {
		return nil, err
	}
	k.cgroup, k.protected = cgroup, protected
	return k, nil
}

// openKernel adopts what is pinned in pinDir, unless that is empty.
func openKernel(pinDir string) (*kernel, error) {
	e, err := enforcer.New(enforcer.Options{PinDir: pinDir, RingBytes: ringBytes, MaxTasks: maxTasks})
	if err != nil {
		return nil, err
	}
	k := &kernel{enforcer: e, claims: newClaimer()}
	if adopted := e.Sandboxes(); len(adopted) > 0 {
		k.sandbox = adopted[0]
	} else if err = e.ProbeLSM(); err == nil {
		k.sandbox, err = e.NewSandbox()
	}
	if err == nil {
		k.ring, err = sensor.NewRing(e.Events())
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return k, nil
}

func (k *kernel) Enforce(compiled table.Table, limit table.ProcessLimit) error {
	// The table comes last, so that after an error the old one is still in force.
	if err := k.sandbox.SetProcessLimit(limit); err != nil {
		return err
	}
	if k.confined {
		return k.sandbox.SetTable(compiled)
	}
	for _, path := range k.protected {
		if err := k.enforcer.Protect(path); err != nil {
			return err
		}
	}
	if err := k.sandbox.Confine(enforcer.Scope{Cgroup: k.cgroup, SpareSelf: true}, compiled); err != nil {
		return err
	}
	k.confined = true
	k.claims.start(k.enforcer, k.cgroup, k.ring)
	k.shrink()
	return nil
}

// shrink gives back what loading took, which is far more than running does.
func (k *kernel) shrink() {
	k.enforcer.ForgetTypes()
	debug.FreeOSMemory()
}

func (k *kernel) Run(deliver func(*api.Event), commit func()) error {
	return errors.Join(k.ring.Run(func(record sensor.Record) {
		record.Event.Sequence = record.Number
		deliver(record.Event)
	}, commit), k.claims.finish())
}

func (k *kernel) claimer() *claimer { return k.claims }

func (k *kernel) Stop() error { return k.ring.Stop() }

func (k *kernel) Status(status *api.SensorMessage_Status) error {
	counts, err := k.sandbox.Counts()
	if err != nil {
		return err
	}
	usage, err := k.sandbox.Usage()
	status.Generated, status.Dropped, status.Processes = counts.Generated, counts.Dropped, usage.Processes
	return err
}
