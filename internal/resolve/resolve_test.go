package resolve

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// makeTree takes "dir/", "file" and "link -> target".
func makeTree(t *testing.T, entries ...string) string {
	t.Helper()
	root := t.TempDir()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		err := os.MkdirAll(filepath.Dir(root+"/"+name), 0o755)
		switch {
		case err != nil:
		case isLink:
			err = os.Symlink(target, root+"/"+name)
		case !strings.HasSuffix(name, "/"):
			err = os.WriteFile(root+"/"+name, nil, 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func in(t *testing.T, root string, paths ...string) Resolution {
	t.Helper()
	result, err := In(root, paths)
	check(t, err)
	return result
}

func TestLinksAreListed(t *testing.T) {
	root := makeTree(t, "bin -> usr/bin", "usr/bin/sh -> dash")
	if got := in(t, root, "/bin/sh", "/usr").Links; len(got) != 1 || !slices.Equal(got["/bin/sh"], []string{"/bin", "/usr/bin/sh"}) {
		t.Errorf("got %v", got)
	}
}

// With /proc as the root, its links lie under other names.
func TestMagicLinksStay(t *testing.T) {
	name := fmt.Sprintf("/%d/root/etc", os.Getpid())
	if got := in(t, "/proc", name); got.Paths[name] != name || len(got.Links) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestInRefuses(t *testing.T) {
	deep := strings.Repeat("a/", 2000)
	root := makeTree(t, "x -> /"+deep)
	if _, err := In(root, slices.Repeat([]string{"/x"}, 100)); !errors.Is(err, errTangled) {
		t.Errorf("a tangle: %v", err)
	}
	if _, err := In(root+"/missing", nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("no root: %v", err)
	}
}

func TestResolve(t *testing.T) {
	root := makeTree(t, "usr/bin/busybox", "usr/bin/python3.11", "bin -> usr/bin", "usr/bin/nc -> /bin/busybox",
		"usr/bin/python3 -> python3.11", "var/run -> ../../../run", "loop -> loop",
		"proc/self -> 1", "etc/mtab -> ../proc/self/mounts")
	if err := os.Link(root+"/usr/bin/busybox", root+"/usr/bin/wget"); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		written, want string
		multiCall     bool
	}{
		{"/", "/", false},
		{"/bin", "/usr/bin", false},
		{"/bin/python3", "/usr/bin/python3.11", false},
		{"/bin/nc", "/usr/bin/busybox", true},
		{"/bin/wget", "/usr/bin/wget", true},
		{"/bin/busybox", "/usr/bin/busybox", false},
		{"/var/run/secrets/token", "/run/secrets/token", false},
		{"/loop/x", "/loop/x", false},
		{"/etc/mtab", "/proc/self/mounts", false},
	} {
		result := in(t, root, test.written)
		got := result.Paths[test.written]
		if _, multiCall := result.MultiCall[test.written]; got != test.want || multiCall != test.multiCall {
			t.Errorf("%s: got %s, %t; want %s, %t", test.written, got, multiCall, test.want, test.multiCall)
		}
	}
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	somePath := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "b", "x", "y", "..", ""}[random.IntN(6)]
		}
		return strings.Join(parts, "/") + "/."
	}
	compared := 0
	for range 30 {
		entries := []string{"a/a/", "a/b/", "b/a/"}
		for _, link := range []string{"x", "y", "a/x", "a/y", "b/x", "a/b/y"} {
			entries = append(entries, link+" -> "+somePath())
		}
		root, err := filepath.EvalSymlinks(makeTree(t, entries...))
		if err != nil {
			t.Fatal(err)
		}
		dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		for range 100 {
			name := "/" + somePath()
			fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
			if err != nil {
				continue
			}
			want, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
			_ = unix.Close(fd)
			if got := filepath.Join(root, in(t, root, name).Paths[name]); err != nil || got != want {
				t.Fatalf("%s in %q: got %s, want %s (%v)", name, entries, got, want, err)
			}
			compared++
		}
		_ = unix.Close(dir)
	}
	if compared < 1000 {
		t.Errorf("only %d paths existed", compared)
	}
}
