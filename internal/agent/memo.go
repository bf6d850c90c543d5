package agent

import (
	"maps"
	"sync"
)

const maxMemos = 64

// memo lets the sandboxes that arrive or change together compile their policy once.
type memo[T any] struct {
	mu      sync.Mutex
	entries map[string]*memoEntry[T]
}

type memoEntry[T any] struct {
	result func() (T, error)
	idle   bool
}

// get returns the result of compute, or that of an earlier call with the same key.
func (m *memo[T]) get(key string, compute func() (T, error)) (T, error) {
	m.mu.Lock()
	entry := m.entries[key]
	if entry == nil {
		if m.entries == nil || len(m.entries) == maxMemos {
			m.entries = map[string]*memoEntry[T]{}
		}
		entry = &memoEntry[T]{result: sync.OnceValues(compute)}
		m.entries[key] = entry
	}
	entry.idle = false
	m.mu.Unlock()
	return entry.result()
}

// sweep forgets what hasn't been asked for since the last sweep.
func (m *memo[T]) sweep() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(_ string, entry *memoEntry[T]) bool { return entry.idle })
	for _, entry := range m.entries {
		entry.idle = true
	}
}
