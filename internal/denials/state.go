package denials

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// stateVersion is the first byte of a stored Counter. The rest is a state, in JSON.
const stateVersion = 1

// state has names as bytes, since they need not be UTF-8.
type state struct {
	Salt     string          `json:"salt,omitempty"`
	Halved   int             `json:"halved,omitempty"`
	Hashes   []byte          `json:"hashes,omitempty"`
	Suffixes [][]byte        `json:"suffixes,omitempty"`
	Recent   [][]byte        `json:"recent,omitempty"`
	Suspects []storedSuspect `json:"suspects,omitempty"`
}

type storedSuspect struct {
	Name     []byte `json:"name"`
	Time     int64  `json:"time"`
	Expected bool   `json:"expected"`
}

// MarshalBinary returns all of c but Allows, in at most 300 KiB.
func (c *Counter) MarshalBinary() ([]byte, error) {
	s := state{
		Salt: c.targets.salt, Halved: c.targets.halved,
		Suffixes: convert[[]byte](c.search.suffixes), Recent: convert[[]byte](c.search.recent),
	}
	for _, held := range c.search.suspects {
		s.Suspects = append(s.Suspects, storedSuspect{[]byte(held.name), held.time, held.expected})
	}
	for _, hash := range slices.Sorted(maps.Keys(c.targets.hashes)) {
		s.Hashes = binary.LittleEndian.AppendUint64(s.Hashes, hash)
	}
	data, err := json.Marshal(s)
	return append([]byte{stateVersion}, data...), err
}

// UnmarshalBinary replaces all of c but Allows. After an error, c is as it was.
func (c *Counter) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		return errors.New("the stored count of denials is empty")
	}
	if data[0] != stateVersion {
		return fmt.Errorf("the stored count of denials has version %d, and this build reads version %d", data[0], stateVersion)
	}
	var s state
	if err := json.Unmarshal(data[1:], &s); err != nil {
		return fmt.Errorf("the stored count of denials is damaged: %w", err)
	}
	if len(s.Hashes)%8 != 0 || len(s.Hashes) > 8*maxExact || s.Halved < 0 || s.Halved > 48 ||
		len(s.Suffixes) > maxSuffixes || len(s.Recent) > maxRecent || len(s.Suspects) > maxSuspects {
		return errors.New("the stored count of denials is damaged: its sizes are impossible")
	}
	c.targets = set{}
	if s.Salt != "" {
		c.targets = set{salt: s.Salt, halved: s.Halved, hashes: map[uint64]struct{}{}}
		for hash := range slices.Chunk(s.Hashes, 8) {
			c.targets.hashes[binary.LittleEndian.Uint64(hash)] = struct{}{}
		}
	}
	c.search = search{suffixes: convert[string](s.Suffixes), recent: convert[string](s.Recent)}
	for _, held := range s.Suspects {
		c.search.hold(suspect{string(held.Name), held.Time, held.Expected})
	}
	return nil
}

func convert[To, From string | []byte](list []From) []To {
	converted := make([]To, len(list))
	for i, text := range list {
		converted[i] = To(text)
	}
	return converted
}
