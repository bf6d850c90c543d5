package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/internal/statedir"
)

// What a state directory holds.
const (
	// SpoolName is the spool's directory.
	SpoolName = "spool"

	checkpointName = "checkpoint.json"
	holdsName      = "holds.json"
	sinksName      = "sinks"
)

// formatVersion is the version of each JSON document that the agent stores, in a file or a note.
const formatVersion = 1

// errNewerFormat marks what must not be overwritten, as another build can still read it.
var errNewerFormat = errors.New("run the build that wrote it")

// claimState locks the state directory and the pins, and returns where those are.
func (a *Agent) claimState() (pins string, err error) {
	dir := a.options.StateDir
	if err := statedir.Make(dir); err != nil {
		return "", fmt.Errorf("open the state directory: %w; --state-dir moves it", err)
	}
	// A private agent's directory is locked by its launcher.
	if !a.options.Private {
		if err := a.lock(dir); err != nil {
			return "", err
		}
	}
	pins = cmp.Or(a.config.Pins, filepath.Join(dir, statedir.PinsName))
	if err := statedir.MountPins(pins); err != nil {
		return "", err
	}
	return pins, a.lock(pins)
}

func (a *Agent) lock(dir string) error {
	lock, err := statedir.Lock(dir)
	if errors.Is(err, statedir.ErrLocked) {
		return fmt.Errorf("another agent is using %s; stop it first, which leaves enforcement on", dir)
	} else if err != nil {
		return err
	}
	a.closers = append(a.closers, lock)
	return nil
}

// stored wraps a document with its format's version.
type stored[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

func encode[T any](content T) []byte {
	data, _ := json.Marshal(stored[T]{formatVersion, content}) // the documents are plain data
	return data
}

// decode reads what encode wrote. name is for errors.
func decode[T any](name string, data []byte) (content T, err error) {
	var outer stored[json.RawMessage]
	if err := json.Unmarshal(data, &outer); err != nil {
		return content, fmt.Errorf("read %s: %w", name, err)
	}
	if outer.Version != formatVersion {
		return content, fmt.Errorf("%s has version %d, and this build reads version %d; %w", name, outer.Version, formatVersion, errNewerFormat)
	}
	if err := json.Unmarshal(outer.Content, &content); err != nil {
		return content, fmt.Errorf("read %s: %w", name, err)
	}
	return content, nil
}
