package agent

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/policies"
)

// bundle is a policy that is stored in a note.
type bundle struct {
	*policies.Policy
	note  string
	rules []string
	users int // guarded by bundles.mu
}

// bundles stores each policy once, for as long as a sandbox uses it.
type bundles struct {
	notes *enforcer.Enforcer

	mu     sync.Mutex
	byNote map[string]*bundle
}

// store returns the bundle of p, which the caller must drop.
func (b *bundles) store(p *policies.Policy) (*bundle, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, known := range b.byNote {
		if known.Policy == p {
			known.users++
			return known, nil
		}
	}
	saved := p.Save()
	note := policyNote + digest(saved)
	if b.byNote[note] == nil {
		if err := b.notes.SetNote(note, saved); err != nil {
			return nil, fmt.Errorf("store policy %s: %w", p.Name(), err)
		}
	}
	return b.use(note, p), nil
}

// restore returns the bundle that an earlier agent stored in a note.
func (b *bundles) restore(note string) (*bundle, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if known := b.byNote[note]; known != nil {
		return b.use(note, known.Policy), nil
	}
	saved, err := b.notes.Note(note)
	if err != nil {
		return nil, err
	}
	p, err := policies.Restore(saved)
	if err != nil {
		return nil, err
	}
	return b.use(note, p), nil
}

func (b *bundles) use(note string, p *policies.Policy) *bundle {
	if b.byNote == nil {
		b.byNote = map[string]*bundle{}
	}
	if b.byNote[note] == nil {
		b.byNote[note] = &bundle{Policy: p, note: note, rules: p.Rules()}
	}
	b.byNote[note].users++
	return b.byNote[note]
}

// drop ends one use of each bundle that isn't nil.
func (b *bundles) drop(bundles ...*bundle) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, unused := range bundles {
		if unused == nil {
			continue
		}
		if unused.users--; unused.users == 0 {
			delete(b.byNote, unused.note)
			_ = b.notes.DeleteNote(unused.note) // the next start clears what is left
		}
	}
}

func (b *bundles) uses(note string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byNote[note] != nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}
