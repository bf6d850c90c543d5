package network

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

const (
	recordName    = "network.json"
	recordVersion = 1
)

// record leads to a link after the process that made it has died.
type record struct {
	Version int `json:"version"`
	// Inode finds the namespace quickly, and Cookie tells it from a later one with that inode.
	Inode  uint64 `json:"namespaceInode"`
	Cookie uint64 `json:"namespaceCookie"`
	// MAC is random, and tells the host's side from a later link with that name.
	Name string           `json:"name"`
	MAC  net.HardwareAddr `json:"mac"`
}

// Cleanup removes what a dead process's link, recorded in stateDir, left behind
// in whichever network namespace. Without a record it does nothing.
func Cleanup(stateDir string) error {
	path := filepath.Join(stateDir, recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if r.Version != recordVersion {
		return fmt.Errorf("%s has version %d, not %d: clean up with the palisade that wrote it", path, r.Version, recordVersion)
	}
	// A namespace that is gone took the link, the rules and the settings with it.
	ns, err := findNamespace(r.Inode, r.Cookie)
	if err != nil {
		return fmt.Errorf("remove %s: %w", r.Name, err)
	}
	if ns != nil {
		if err := errors.Join(locked(ns, r.undo), ns.Close()); err != nil {
			return fmt.Errorf("remove %s: %w", r.Name, err)
		}
	}
	return removeRecord(stateDir)
}

// newRecord is called inside ns.
func newRecord(ns *os.File, name string) (record, error) {
	cookie, err := namespace.Cookie()
	return record{Version: recordVersion, Inode: namespace.Inode(ns), Cookie: cookie, Name: name, MAC: randomMAC()}, err
}

func (r record) write(stateDir string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := filepath.Join(stateDir, recordName)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	// Unlike a rename, a link refuses to replace the record of another link.
	return errors.Join(os.Link(path+".new", path), os.Remove(path+".new"))
}

func removeRecord(stateDir string) error {
	if err := os.Remove(filepath.Join(stateDir, recordName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// undo is called inside the namespace, with its lock held.
func (r record) undo() error {
	device, err := netlink.LinkByName(r.Name)
	if err == nil && bytes.Equal(device.Attrs().HardwareAddr, r.MAC) {
		err = netlink.LinkDel(device)
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !gone && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete %s: %w", r.Name, err)
	}
	return stopRouting()
}
