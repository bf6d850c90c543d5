package resolve

import (
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	testPasswd = "root:x:0:0::/root:/bin/sh\n# ann:x:1:1::/:\nbroken\nann:x:1000:100::/home/ann:/bin/sh\nbad:x:-1:0::/:\n"
	testGroups = "root:x:0:\nusers:x:100:\nvideo:x:44:bob,ann\nanne:x:45:anne\n"
)

func TestFindUser(t *testing.T) {
	for spec, want := range map[string]User{
		"":          {0, 0, nil, "/root"},
		"ann":       {1000, 100, []uint32{44}, "/home/ann"},
		"1000":      {1000, 100, []uint32{44}, "/home/ann"},
		"ann:video": {1000, 44, nil, "/home/ann"},
		"7":         {7, 7, nil, "/"},
		"7:8":       {7, 8, nil, "/"},
	} {
		if got, err := FindUser(spec, testPasswd, testGroups); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v; want %v", spec, got, err, want)
		}
	}
	for spec, want := range map[string]string{
		"bob": "no user", "bad": "no user", "4294967295": "no user", "-1": "no user",
		"ann:audio": "no group", "ann:": "not USER", ":users": "not USER",
	} {
		if _, err := FindUser(spec, testPasswd, testGroups); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", spec, err, want)
		}
	}
}

func TestUsers(t *testing.T) {
	root := makeTree(t, "etc/passwd -> /../../data/users", "data/")
	check(t, os.WriteFile(root+"/data/users", []byte(testPasswd+"toor:x:0:0::/:\n"+strings.Repeat("n", 65)+":x:5:5::/:\n"), 0o600))
	check(t, os.Truncate(root+"/data/users", 1<<36))
	if got, want := Users(root), (map[uint32]string{0: "root", 1000: "ann"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUsersReadsOnlyAFileInTheRoot(t *testing.T) {
	outside := t.TempDir()
	check(t, os.WriteFile(outside+"/passwd", []byte(testPasswd), 0o600))
	fifo := makeTree(t, "etc/")
	check(t, unix.Mkfifo(fifo+"/etc/passwd", 0o600))
	for name, root := range map[string]string{
		"FIFO":      fifo,
		"absolute":  makeTree(t, "etc -> "+outside),
		"climbing":  makeTree(t, "etc -> ../../../../../../.."+outside),
		"loop":      makeTree(t, "etc/passwd -> passwd"),
		"directory": makeTree(t, "etc/passwd/"),
		"no root":   outside + "/missing",
	} {
		if got := Users(root); len(got) > 0 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

// The highest ID would leave the workload running as root.
func FuzzFindUser(f *testing.F) {
	f.Add("ann:video", testPasswd, testGroups)
	f.Add("a", "a:x:4294967295:4294967295::/", "")
	f.Fuzz(func(t *testing.T, spec, passwd, groups string) {
		got, err := FindUser(spec, passwd, groups)
		if err == nil && slices.Contains(append(got.Groups, got.UID, got.GID), math.MaxUint32) {
			t.Errorf("got %v", got)
		}
	})
}
