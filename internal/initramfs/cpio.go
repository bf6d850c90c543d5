// Package initramfs finds kernels and their modules, and writes the archives
// that they boot from.
package initramfs

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Writer writes an uncompressed cpio archive in the "newc" format. Entries
// belong to root, and missing parent directories are added. The first error
// ends the writing, and Close returns it.
type Writer struct {
	out   *bufio.Writer
	dirs  map[string]bool
	inode uint32
	err   error
}

// NewWriter returns a Writer on w.
func NewWriter(w io.Writer) *Writer {
	return &Writer{out: bufio.NewWriter(w), dirs: map[string]bool{".": true}}
}

// Dir adds a directory. perm holds Unix permission bits, such as 0o1777.
func (w *Writer) Dir(name string, perm uint32) { w.add(name, unix.S_IFDIR|perm, 0, 0, nil) }

// File adds a regular file.
func (w *Writer) File(name string, perm uint32, data []byte) {
	w.add(name, unix.S_IFREG|perm, 0, 0, data)
}

// Symlink adds a symbolic link to target.
func (w *Writer) Symlink(name, target string) {
	w.add(name, unix.S_IFLNK|0o777, 0, 0, []byte(target))
}

// CharDevice adds a character device node.
func (w *Writer) CharDevice(name string, perm, major, minor uint32) {
	w.add(name, unix.S_IFCHR|perm, major, minor, nil)
}

// Close ends the archive. It doesn't close the underlying writer.
func (w *Writer) Close() error {
	w.record("TRAILER!!!", 0, 0, 0, nil)
	if w.err != nil {
		return w.err
	}
	return w.out.Flush()
}

func (w *Writer) add(name string, mode, major, minor uint32, data []byte) {
	if w.err != nil {
		return
	}
	clean := path.Clean("/" + name)[1:]
	if clean == "" || strings.ContainsRune(clean, 0) || len(clean) >= unix.PathMax || len(data) > math.MaxUint32 {
		w.err = fmt.Errorf("initramfs entry %q: bad name, or more than 4 GiB", name)
		return
	}
	if parent := path.Dir(clean); !w.dirs[parent] {
		w.Dir(parent, 0o755)
	}
	if mode&unix.S_IFMT == unix.S_IFDIR {
		w.dirs[clean] = true
	}
	w.record(clean, mode, major, minor, data)
}

func (w *Writer) record(name string, mode, major, minor uint32, data []byte) {
	w.inode++
	header := []byte("070701")
	// inode, mode, uid, gid, links, mtime, size, device (2), node (2), name size, checksum
	for _, field := range [...]uint32{w.inode, mode, 0, 0, 1, 0, uint32(len(data)), 0, 0, major, minor, uint32(len(name) + 1), 0} {
		header = fmt.Appendf(header, "%08x", field)
	}
	w.padded(append(append(header, name...), 0))
	w.padded(data)
}

func (w *Writer) padded(data []byte) {
	for _, part := range [][]byte{data, make([]byte, -len(data)&3)} {
		if w.err == nil {
			_, w.err = w.out.Write(part)
		}
	}
}
