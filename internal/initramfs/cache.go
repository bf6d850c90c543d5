package initramfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// CacheDir returns the directory for kernels and what is derived from them:
// $PALISADE_CACHE, or "palisade" in the user's cache. It need not exist.
func CacheDir() (string, error) {
	if dir := os.Getenv("PALISADE_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache: %w; set PALISADE_CACHE", err)
	}
	return filepath.Join(dir, "palisade"), nil
}

// unpackedName returns where the cache keeps the unpacked form of file. The
// name changes when the file does.
func unpackedName(file string) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(file)
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", file, info.Size(), info.ModTime().UnixNano()))
	return filepath.Join(cache, "unpacked", fmt.Sprintf("%x", key[:16])), nil
}

// store writes a cache entry so that readers see all of it or none.
func store(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(name), "partial-")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), name)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}
