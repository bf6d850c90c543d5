package catalog

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
)

// The bounds of a cache. A policy's weight is the bytes of its text and of its rules.
const (
	maxCached    = 64
	maxWeight    = 64 << 20
	weightOfRule = 400
)

// cache holds the policies that callers sent last, so that each is parsed once.
type cache struct {
	mu      sync.Mutex
	entries []*cached // the least recently used first
}

type cached struct {
	key    [sha256.Size]byte
	weight int // guarded by the cache's mu

	once   sync.Once
	policy *policies.Policy
	err    error
}

func (c *cache) load(files []*api.PolicyFile, names policies.Names) (*policies.Policy, error) {
	digest, size := sha256.New(), 0
	for _, file := range files {
		fmt.Fprintf(digest, "%q %d ", file.GetPath(), len(file.GetContent()))
		digest.Write(file.GetContent())
		size += len(file.GetContent())
	}
	e := c.use([sha256.Size]byte(digest.Sum(nil)))
	e.once.Do(func() {
		if e.policy, e.err = policies.LoadFiles(files, names); e.err == nil {
			c.weigh(e, size+weightOfRule*len(e.policy.Rules()))
		}
	})
	return e.policy, e.err
}

func (c *cache) use(key [sha256.Size]byte) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := &cached{key: key}
	if i := slices.IndexFunc(c.entries, func(other *cached) bool { return other.key == key }); i >= 0 {
		e = c.entries[i]
		c.entries = slices.Delete(c.entries, i, i+1)
	} else if len(c.entries) == maxCached {
		c.entries = slices.Delete(c.entries, 0, 1)
	}
	c.entries = append(c.entries, e)
	return e
}

func (c *cache) weigh(e *cached, weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.weight = weight
	total := 0
	for i, other := range slices.Backward(c.entries) {
		if total += other.weight; total > maxWeight {
			c.entries = slices.Delete(c.entries, 0, i+1)
			return
		}
	}
}
