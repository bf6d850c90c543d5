// Package syscalls maps system calls' names to their numbers on this
// architecture, and on its 32-bit interface.
package syscalls

import (
	"embed"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:generate go run ./generate

//go:embed tables
var files embed.FS

type numbering struct {
	names   map[uint32]string
	numbers map[string][]uint32
}

var (
	native = sync.OnceValue(func() numbering { return read(runtime.GOARCH) })
	compat = sync.OnceValue(func() numbering {
		return read(map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH])
	})
)

func read(arch string) numbering {
	text, err := files.ReadFile("tables/" + arch + ".txt")
	if err != nil {
		panic("no system call table for " + runtime.GOARCH)
	}
	n := numbering{names: map[uint32]string{}, numbers: map[string][]uint32{}}
	for line := range strings.Lines(string(text)) {
		digits, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		number, err := strconv.ParseUint(digits, 10, 32)
		if err != nil {
			panic("bad system call table: " + err.Error())
		}
		n.names[uint32(number)] = name
		n.numbers[name] = append(n.numbers[name], uint32(number))
	}
	return n
}

// Lookup returns a system call's numbers on the native and the 32-bit interface.
func Lookup(name string) (nativeNumbers, compatNumbers []uint32, ok bool) {
	nativeNumbers, compatNumbers = native().numbers[name], compat().numbers[name]
	return nativeNumbers, compatNumbers, len(nativeNumbers)+len(compatNumbers) > 0
}

// Names lists every name that Lookup knows, sorted.
func Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(native().numbers)), maps.Keys(compat().numbers))
	slices.Sort(names)
	return slices.Compact(names)
}

// Name returns a system call's name, or "syscall_N" if it has none.
func Name(number uint32, isCompat bool) string {
	table := native
	if isCompat {
		table = compat
	}
	if name, ok := table().names[number]; ok {
		return name
	}
	return "syscall_" + strconv.FormatUint(uint64(number), 10)
}
