package qemu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// Disk is a disk image, open for reading.
type Disk struct {
	File *os.File
	// Format is "raw" or "qcow2", and FileSystem is the type to mount.
	Format, FileSystem string
}

var superblocks = []struct {
	fileSystem string
	offset     int
	magic      string
}{
	{"squashfs", 0, "hsqs"},
	{"xfs", 0, "XFSB"},
	{"erofs", 1024, "\xe2\xe1\xf5\xe0"},
	{"ext4", 1080, "\x53\xef"}, // and ext2 and ext3
	{"btrfs", 0x10040, "_BHRfS_M"},
}

// OpenDisk opens an image that holds one file system and no partition table.
// A qcow2 image is taken to hold ext2, ext3 or ext4.
func OpenDisk(path string) (*Disk, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	disk := &Disk{File: file}
	head := make([]byte, 68<<10)
	if _, err = file.ReadAt(head, 0); err == nil || errors.Is(err, io.EOF) {
		disk.Format, disk.FileSystem, err = identify(head)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("disk image %s: %w", path, err)
	}
	return disk, nil
}

// identify reads the head of an image, padded with zeros if it is short.
func identify(head []byte) (format, fileSystem string, err error) {
	if bytes.HasPrefix(head, []byte("QFI\xfb")) {
		// Either would let the image name a host file for the guest to read.
		const externalData = 1 << 2
		backed := binary.BigEndian.Uint64(head[8:]) != 0
		external := binary.BigEndian.Uint32(head[4:]) >= 3 && binary.BigEndian.Uint64(head[72:])&externalData != 0
		if backed || external {
			return "", "", errors.New("it refers to another file; flatten it with qemu-img convert")
		}
		return "qcow2", "ext4", nil
	}
	for _, superblock := range superblocks {
		if bytes.HasPrefix(head[superblock.offset:], []byte(superblock.magic)) {
			return "raw", superblock.fileSystem, nil
		}
	}
	if bytes.HasPrefix(head[510:], []byte("\x55\xaa")) {
		return "", "", errors.New("it has a partition table; pass an image of the root partition alone")
	}
	return "", "", errors.New("not qcow2, nor a raw ext4, xfs, btrfs, erofs or squashfs file system")
}
