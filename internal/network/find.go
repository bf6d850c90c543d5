package network

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// findNamespace opens a network namespace if a task is in it, a task has it
// open or it is mounted. Otherwise it returns nil.
func findNamespace(inode, cookie uint64) *os.File {
	for path := range namespacePaths(fmt.Sprintf("net:[%d]", inode)) {
		// By now the path may be something else, which must not block.
		ns, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		if err != nil {
			continue
		}
		var found uint64
		err = namespace.Do(ns, func() (err error) { found, err = namespace.Cookie(); return err })
		if err == nil && found == cookie {
			return ns
		}
		_ = ns.Close() // only opened
	}
	return nil
}

// namespacePaths yields the paths of the namespace that the kernel calls name, cheapest first.
func namespacePaths(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		links := func(pattern string) bool {
			paths, _ := filepath.Glob(pattern) // fails only for a bad pattern
			for _, path := range paths {
				if target, _ := os.Readlink(path); target == name && !yield(path) {
					return false
				}
			}
			return true
		}
		if !links("/proc/self/ns/net") {
			return
		}
		mounts, _ := os.ReadFile("/proc/self/mountinfo") // the other ways remain
		unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
		for line := range strings.Lines(string(mounts)) {
			if fields := strings.Fields(line); len(fields) > 4 && fields[3] == name && !yield(unescape.Replace(fields[4])) {
				return
			}
		}
		if links("/proc/[0-9]*/task/*/ns/net") {
			links("/proc/[0-9]*/fd/*")
		}
	}
}
