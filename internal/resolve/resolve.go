// Package resolve looks up paths and users in a sandbox's root, which may be
// hostile: no link leads it out of that root, and its work is bounded.
package resolve

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/table"
)

const (
	// maxLinks is how many symbolic links Linux follows in one path.
	maxLinks = 40
	// maxWork bounds the bytes of all the names and links that one call looks at.
	maxWork = 64 << 20
	// maxLinkBytes bounds what a Resolution keeps of links.
	maxLinkBytes = 16 << 20
)

var errTangled = errors.New("the policy's paths lead through too many links; name their targets")

// multiCallNames are programs that act by the name they are called under.
var multiCallNames = []string{"busybox", "busybox.static", "toybox", "coreutils", "kmod", "rustup"}

// Resolution says what paths lead to in a workload's root.
type Resolution struct {
	// Paths maps each path to its form without symbolic links. A tail that
	// doesn't exist is kept as written.
	Paths map[string]string
	// MultiCall holds those of Paths that are one of the many names of a
	// program such as BusyBox.
	MultiCall map[string]string
	// Links says, for those of Paths that lead through symbolic links, where the links lie.
	Links map[string][]string
}

// Builder collects a Resolution of bounded size. The zero value is empty.
type Builder struct {
	Resolution
	linkBytes int
}

// Add records what one path leads to.
func (b *Builder) Add(written, resolved string, links []string, multiCall bool) error {
	if b.Paths == nil {
		b.Resolution = Resolution{Paths: map[string]string{}, MultiCall: map[string]string{}, Links: map[string][]string{}}
	}
	for _, link := range links {
		if b.linkBytes += len(link) + 16; b.linkBytes > maxLinkBytes {
			return errTangled
		}
	}
	b.Paths[written] = resolved
	if len(links) > 0 {
		b.Links[written] = links
	}
	if multiCall {
		b.MultiCall[written] = resolved
	}
	return nil
}

// In follows the symbolic links in paths as if root, such as /proc/PID/root,
// were the root. Links in a proc file system stay, as they lead elsewhere for
// each process. A path that loops, or grows too long, is only cleaned.
func In(root string, paths []string) (Resolution, error) {
	t, err := openTree(root)
	if err != nil {
		return Resolution{}, err
	}
	defer t.close()
	var result Builder
	for _, written := range paths {
		resolved, links, err := t.follow(written)
		if err == nil {
			err = result.Add(written, resolved, links, t.isMultiCall(written, resolved))
		}
		if err != nil {
			return Resolution{}, fmt.Errorf("resolve %q: %w", written, err)
		}
	}
	return result.Resolution, nil
}

// follow resolves name, and says where each link that it followed lies.
func (t *tree) follow(name string) (resolved string, links []string, err error) {
	resolved, rest := "/", name
	deadEnd := "" // nothing below this needs looking up
	for rest != "" && len(links) <= maxLinks && len(resolved) <= table.MaxPath {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		parent := resolved
		resolved = path.Join(parent, part)
		if t.work += len(resolved); t.work > maxWork && len(links) > 0 {
			return "", nil, errTangled
		}
		if len(resolved) <= len(parent) || deadEnd != "" && strings.HasPrefix(resolved, deadEnd) || strings.HasPrefix(resolved, "/proc/") {
			continue
		}
		target, err := t.readlink(resolved)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			deadEnd = resolved + "/"
		case err != nil:
			return "", nil, err
		case target != "":
			links, resolved, rest = append(links, resolved), parent, target+"/"+rest
			if path.IsAbs(target) {
				resolved = "/"
			}
		}
	}
	if len(links) > maxLinks || len(resolved) > table.MaxPath {
		return path.Join("/", name), nil, nil
	}
	return resolved, links, nil
}

// isMultiCall reports whether written is another name, by a symbolic or hard
// link, of a multi-call program.
func (t *tree) isMultiCall(written, resolved string) bool {
	file, err := t.lstat(resolved)
	if err != nil || file.Mode&unix.S_IFMT != unix.S_IFREG || slices.Contains(multiCallNames, path.Base(written)) {
		return false
	}
	return slices.ContainsFunc(multiCallNames, func(name string) bool {
		other, err := t.lstat(path.Join(path.Dir(resolved), name))
		return err == nil && other.Dev == file.Dev && other.Ino == file.Ino
	})
}
