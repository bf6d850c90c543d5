package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// killPatience is how long killed processes get to leave the kernel.
const killPatience = 30 * time.Second

// Group is a cgroup's directory.
type Group string

// Child returns the group called name inside g.
func (g Group) Child(name string) Group { return Group(filepath.Join(string(g), name)) }

// Create makes the group, which must be new.
func (g Group) Create() error {
	if err := os.Mkdir(string(g), 0o755); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	return nil
}

// Kill ends every process in and under the group, and returns once they are
// gone. A group that doesn't exist has none.
func (g Group) Kill() error {
	deadline := time.Now().Add(killPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		events, err := os.ReadFile(filepath.Join(string(g), "cgroup.events"))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return fmt.Errorf("empty cgroup: %w", err)
		case bytes.Contains(events, []byte("populated 0")):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("cgroup %s still has processes %s after they were killed", g, killPatience)
		}
		if err := os.WriteFile(filepath.Join(string(g), "cgroup.kill"), []byte("1"), 0); err != nil {
			return fmt.Errorf("empty cgroup: %w", err)
		}
		time.Sleep(pause)
	}
}

// Remove deletes an empty group and the groups under it, if it exists.
func (g Group) Remove() error {
	entries, err := os.ReadDir(string(g))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("remove cgroup: %w", err)
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := g.Child(entry.Name()).Remove(); err != nil {
			return err
		}
	}
	if err := os.Remove(string(g)); err != nil {
		return fmt.Errorf("remove cgroup: %w", err)
	}
	return nil
}
