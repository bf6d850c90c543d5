// Package statedir keeps what Palisade stores on a host: private directories,
// files that are replaced whole, and a BPF file system for pins.
package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Make makes a directory if it is missing. It must be the caller's alone, as
// what is stored there says which processes to kill.
func Make(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return fmt.Errorf("%s can be changed by other users", path)
	}
	return nil
}

// ErrLocked is the error of Lock for a directory that another process holds.
var ErrLocked = errors.New("it is locked")

// Lock holds a directory until the result is closed, or this process ends.
func Lock(path string) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, dir.Close())
	}
	return dir, nil
}

// Replace gives a file new content. After a crash or a power cut it has the old or the new.
func Replace(name string, content []byte) error {
	draft, err := os.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(draft.Name(), name), dir.Sync(), dir.Close())
}
