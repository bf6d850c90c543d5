package monitor

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// The notes that a sensor leaves beside its pins.
const (
	sessionNote = "session"
	rulesNote   = "rules"
)

// PinnedKernel is a Kernel whose rules and events outlast this process.
type PinnedKernel struct {
	*kernel

	mu sync.Mutex
	// rules has no table until a policy is in force.
	rules rules
}

// rules are what is in force, and on which cgroup.
type rules struct {
	cgroupID uint64
	table    table.Table
}

// OpenPinnedKernel adopts what an earlier sensor has pinned in pinDir, or prepares
// to confine the tasks of a cgroup. It fails if this kernel can't.
func OpenPinnedKernel(pinDir, cgroup string) (*PinnedKernel, error) {
	k, err := openKernel(pinDir)
	if err != nil {
		return nil, err
	}
	k.cgroup = cgroup
	p := &PinnedKernel{kernel: k}
	note, err := k.enforcer.Note(rulesNote)
	if err == nil {
		p.rules, err = decodeRules(note)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, k.enforcer.Close())
	}
	return p, nil
}

// Options returns those of a Monitor that goes on where the last one stopped.
func (p *PinnedKernel) Options() (Options, error) {
	options := Options{Kernel: p, Save: p.saveSession}
	if p.rules.table != nil {
		options.Tag = p.rules.table.Tag()
		p.claims.start(p.enforcer, p.cgroup, p.ring)
	}
	note, err := p.enforcer.Note(sessionNote)
	if errors.Is(err, fs.ErrNotExist) {
		return options, nil
	} else if err == nil {
		err = json.Unmarshal(note, &options.Session)
	}
	return options, err
}

func (p *PinnedKernel) saveSession(session Session) error {
	note, err := json.Marshal(session)
	if err != nil {
		return err
	}
	return p.enforcer.SetNote(sessionNote, note)
}

// Protect keeps members from changing a path, or from opening it if it is a device.
func (p *PinnedKernel) Protect(path string) error { return p.enforcer.Protect(path) }

// Enforce is Kernel's.
func (p *PinnedKernel) Enforce(compiled table.Table, limit table.ProcessLimit) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The table comes last, so that after an error the old one is still in force.
	if err := p.sandbox.SetProcessLimit(limit); err != nil {
		return err
	}
	defer p.shrink()
	return p.confine(compiled)
}

func (p *PinnedKernel) confine(compiled table.Table) error {
	id, err := ensureCgroup(p.cgroup)
	if err != nil {
		return err
	}
	// With no rules on record, a sensor that was killed may have begun on another cgroup.
	if id != p.rules.cgroupID {
		if err := p.sandbox.Unconfine(); err != nil {
			return err
		}
	}
	// Paths are judged from this root, even if the first member has another.
	if err := p.sandbox.Confine(enforcer.Scope{Cgroup: p.cgroup, RootPID: os.Getpid()}, compiled); err != nil {
		return err
	}
	p.rules = rules{cgroupID: id, table: compiled}
	p.claims.start(p.enforcer, p.cgroup, p.ring)
	return p.enforcer.SetNote(rulesNote, p.rules.encode())
}

// Guarded returns the ID of the cgroup on which a policy is in force, or 0 if there
// is none yet. If the cgroup has been removed or replaced, it first confines the new
// one, and says so.
func (p *PinnedKernel) Guarded() (cgroupID uint64, replaced bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rules.table == nil {
		return 0, false, nil
	}
	id, err := ensureCgroup(p.cgroup)
	if replaced = err == nil && id != p.rules.cgroupID; replaced {
		err = p.confine(p.rules.table)
	}
	if err != nil {
		return 0, false, err
	}
	return p.rules.cgroupID, replaced, nil
}

// Repair puts back missing pins, follows protected paths to new files, and says what was wrong.
func (p *PinnedKernel) Repair() error {
	var errs []error
	for _, fault := range p.enforcer.Repair() {
		errs = append(errs, errors.New(fault.What), fault.Err)
	}
	return errors.Join(errs...)
}

// ensureCgroup makes a cgroup if it is missing, and returns its ID.
func ensureCgroup(dir string) (uint64, error) {
	var stat unix.Stat_t
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = unix.Stat(dir, &stat)
	}
	if err != nil {
		return 0, fmt.Errorf("make cgroup %s: %w", dir, err)
	}
	return stat.Ino, nil
}

func (r rules) encode() []byte {
	note := binary.NativeEndian.AppendUint64(make([]byte, 0, 8*(1+len(r.table))), r.cgroupID)
	for _, cell := range r.table {
		note = binary.NativeEndian.AppendUint64(note, cell)
	}
	return note
}

func decodeRules(note []byte) (rules, error) {
	cells := make([]uint64, len(note)/8)
	if _, err := binary.Decode(note, binary.NativeEndian, cells); err != nil || len(cells) <= table.HeaderCells {
		return rules{}, errors.New("the pinned copy of the policy is damaged; reboot the guest")
	}
	return rules{cgroupID: cells[0], table: cells[1:]}, nil
}
