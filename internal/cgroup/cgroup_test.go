package cgroup

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"reflect"
	"strings"
	"syscall"
	"testing"
)

const mountinfo = `36 27 0:32 / /sys/fs/cgroup rw,relatime - tmpfs tmpfs rw,mode=755
37 36 0:33 / /sys/fs/cgroup/cpu rw,relatime - cgroup cgroup rw,cpu
46 36 0:42 / /sys/fs/cgroup/unified rw,relatime shared:9 - cgroup2 cgroup2 rw,seclabel,nsdelegate
47 36 0:42 /pods/a /mnt/my\040groups rw - cgroup2  rw
`

func TestMountsOfHybridHost(t *testing.T) {
	want := []mount{
		{root: "/", point: "/sys/fs/cgroup/unified", options: []string{"nsdelegate"}},
		{root: "/pods/a", point: "/mnt/my groups", options: []string{}},
	}
	if got := parseMounts(mountinfo); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func FuzzMounts(f *testing.F) {
	f.Add(mountinfo)
	f.Fuzz(func(t *testing.T, text string) {
		if got, most := len(parseMounts(text)), strings.Count(text, " - cgroup2 "); got > most {
			t.Errorf("%d mounts from %d cgroup2 lines", got, most)
		}
	})
}

func TestGroupStaysInsideMount(t *testing.T) {
	h := Hierarchy{dir: "/mnt", root: "/pods/a"}
	for name, want := range map[string]Group{
		"/pods/a": "/mnt", "/pods/a/x": "/mnt/x", "/pods/ab": "", "/pods/a/../b": "", "x": "", "": "",
	} {
		if got, err := h.Group(name); got != want || (err != nil) != (want == "") {
			t.Errorf("Group(%q) = %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestKillAndRemoveReachNestedGroups(t *testing.T) {
	for name, open := range map[string]func() (*Hierarchy, error){"mounted": Open, "detached": openDetached} {
		t.Run(name, func(t *testing.T) {
			h, err := open()
			check(t, err)
			defer func() { check(t, h.Close()) }()
			top, err := h.Group(path.Join(h.Own(), "palisade-test-"+rand.Text()))
			check(t, err)
			check(t, top.Create())
			check(t, top.Child("inner").Create())
			inner, err := os.Open(string(top.Child("inner")))
			check(t, err)
			defer func() { check(t, inner.Close()) }()
			sleeper := exec.Command("sleep", "600")
			sleeper.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(inner.Fd())}
			check(t, sleeper.Start())

			check(t, top.Kill())
			check(t, top.Remove())
			if err := sleeper.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
				t.Errorf("the process ended with %v, want it killed", err)
			}
			if _, err := os.Stat(string(top)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the group is still there: %v", err)
			}
			check(t, errors.Join(top.Kill(), top.Remove()))
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
