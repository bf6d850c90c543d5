package guest

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// multiCallNames are programs that act by the name they are called under.
var multiCallNames = []string{"busybox", "busybox.static", "toybox", "coreutils", "kmod", "rustup"}

func resolveAll(paths [][]byte) *api.GuestMessage_Resolved {
	result := new(api.GuestMessage_Resolved)
	for _, written := range paths {
		resolved, links := follow("/", string(written))
		result.Paths = append(result.Paths, &api.GuestMessage_ResolvedPath{
			Path: []byte(resolved), MultiCall: isMultiCall("/", string(written), resolved), Links: links,
		})
	}
	return result
}

// Resolve follows the symbolic links in name as if root were the root, keeping
// any part that doesn't exist. Links under /proc stay, as they lead elsewhere
// for init than for the workload. A name that can't be resolved is returned clean.
func Resolve(root, name string) string {
	resolved, _ := follow(root, name)
	return resolved
}

// follow is Resolve, and also says where each link that it followed lies.
func follow(root, name string) (resolved string, links [][]byte) {
	resolved, rest := "/", name
	for rest != "" {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		target, err := os.Readlink(path.Join(root, next))
		if err != nil || strings.HasPrefix(next, "/proc/") {
			resolved = next
			continue
		}
		if links = append(links, []byte(next)); len(links) > maxLinks {
			break
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	if len(links) > maxLinks || len(resolved) > table.MaxPath {
		return path.Join("/", name), nil
	}
	return resolved, links
}

// isMultiCall reports whether written is another name, by a symbolic or hard
// link, of a multi-call program.
func isMultiCall(root, written, resolved string) bool {
	info, err := os.Stat(path.Join(root, resolved))
	if err != nil || !info.Mode().IsRegular() || slices.Contains(multiCallNames, path.Base(written)) {
		return false
	}
	return slices.ContainsFunc(multiCallNames, func(name string) bool {
		return sameFile(info, path.Join(root, path.Dir(resolved), name))
	})
}

func sameFile(info fs.FileInfo, name string) bool {
	other, err := os.Lstat(name)
	return err == nil && os.SameFile(info, other)
}
