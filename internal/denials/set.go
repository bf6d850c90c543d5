package denials

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math/bits"
)

// maxExact is how many keys a set counts exactly.
const maxExact = 1 << 14

// set counts distinct keys by their hashes. Whenever it is full it keeps half
// of them and doubles their weight, so a limit of any size can be reached.
type set struct {
	// salt keeps a sandbox from choosing keys that are never kept.
	salt   string
	halved int
	hashes map[uint64]struct{}
}

func (s *set) hash(key string) uint64 {
	sum := sha256.Sum256([]byte(s.salt + key))
	return binary.LittleEndian.Uint64(sum[:])
}

func (s *set) keeps(hash uint64) bool { return bits.TrailingZeros64(hash) >= s.halved }

func (s *set) has(key string) bool {
	_, ok := s.hashes[s.hash(key)]
	return ok
}

func (s *set) add(key string) {
	if s.hashes == nil {
		s.salt, s.hashes = rand.Text(), map[uint64]struct{}{}
	}
	if hash := s.hash(key); s.keeps(hash) {
		s.hashes[hash] = struct{}{}
	}
	for len(s.hashes) > maxExact {
		s.halved++
		maps.DeleteFunc(s.hashes, func(hash uint64, _ struct{}) bool { return !s.keeps(hash) })
	}
}

func (s *set) count() uint64 {
	if s.halved == 0 {
		return uint64(len(s.hashes))
	}
	return max(uint64(len(s.hashes))<<s.halved, maxExact+1)
}
