package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/statedir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDirectory(t *testing.T) *Directory {
	t.Helper()
	dir, err := Open(filepath.Join(t.TempDir(), "runs"))
	check(t, err)
	return dir
}

func TestOnlyReleasedEntriesAreAbandoned(t *testing.T) {
	dir := newDirectory(t)
	live, err := dir.Create()
	check(t, err)
	dead, err := dir.Create()
	check(t, err)
	check(t, dead.Save(Record{CgroupParent: "/a"}))
	pins := filepath.Join(dead.Path(), statedir.PinsName)
	check(t, statedir.MountPins(pins))
	pinned, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	check(t, err)
	check(t, errors.Join(pinned.Pin(filepath.Join(pins, "map")), pinned.Close(), dead.Release()))

	found, err := dir.Abandoned()
	check(t, err)
	if len(found) != 1 || found[0].ID() != dead.ID() {
		t.Fatalf("abandoned: %v, want only %s", found, dead.ID())
	}
	if again, err := dir.Abandoned(); len(again) != 0 || err != nil {
		t.Errorf("a claimed entry was claimed again: %v, %v", again, err)
	}
	if record, err := found[0].Load(); err != nil || record.CgroupParent != "/a" {
		t.Errorf("record %+v, %v", record, err)
	}
	if _, err := live.Load(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unsaved record gave %v", err)
	}
	check(t, errors.Join(found[0].Remove(), live.Remove()))
	if left, err := os.ReadDir(dir.path); len(left) != 0 || err != nil {
		t.Errorf("left: %v, %v", left, err)
	}
}

func TestSweepNeverClaimsLiveEntry(t *testing.T) {
	dir := newDirectory(t)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 100 {
				entry, err := dir.Create()
				if err != nil {
					t.Error(err)
					return
				}
				stolen, err := dir.Abandoned()
				if err = errors.Join(err, entry.Save(Record{}), entry.Remove()); err != nil || len(stolen) > 0 {
					t.Errorf("claimed %d live entries; error %v", len(stolen), err)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestStaleDraftsGoAndStrangersStay(t *testing.T) {
	dir := newDirectory(t)
	for _, name := range []string{".new-000000000000", ".new-111111111111", "photos"} {
		check(t, os.Mkdir(filepath.Join(dir.path, name), 0o700))
	}
	old := time.Now().Add(-2 * draftPatience)
	check(t, os.Chtimes(filepath.Join(dir.path, ".new-000000000000"), old, old))
	found, err := dir.Abandoned()
	check(t, err)
	if len(found) != 1 || found[0].ID() != ".new-000000000000" {
		t.Fatalf("abandoned: %v", found)
	}
	check(t, found[0].Remove())
}

func TestOtherVersionsAreNotGuessedAt(t *testing.T) {
	entry, err := newDirectory(t).Create()
	check(t, err)
	check(t, os.WriteFile(filepath.Join(entry.Path(), recordName), []byte(`{"version": 99}`), 0o600))
	if _, err := entry.Load(); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("got %v", err)
	}
	check(t, entry.Remove())
}

func TestSharedDirectoryIsRefused(t *testing.T) {
	path := t.TempDir()
	check(t, os.Chmod(path, 0o777))
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "other users") {
		t.Errorf("got %v", err)
	}
}
