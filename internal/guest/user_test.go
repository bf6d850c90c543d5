package guest

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	testPasswd = "root:x:0:0::/root:/bin/sh\n# ann:x:1:1::/:\nbroken\nann:x:1000:100::/home/ann:/bin/sh\nbad:x:-1:0::/:\n"
	testGroups = "root:x:0:\nusers:x:100:\nvideo:x:44:bob,ann\nanne:x:45:anne\n"
)

func TestFindUser(t *testing.T) {
	for spec, want := range map[string]user{
		"":          {0, 0, nil, "/root"},
		"ann":       {1000, 100, []uint32{44}, "/home/ann"},
		"1000":      {1000, 100, []uint32{44}, "/home/ann"},
		"ann:video": {1000, 44, nil, "/home/ann"},
		"7":         {7, 7, nil, "/"},
		"7:8":       {7, 8, nil, "/"},
	} {
		if got, err := findUser(spec, testPasswd, testGroups); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v; want %v", spec, got, err, want)
		}
	}
	for spec, want := range map[string]string{
		"bob": "no user", "bad": "no user", "4294967295": "no user", "-1": "no user",
		"ann:audio": "no group", "ann:": "not USER", ":users": "not USER",
	} {
		if _, err := findUser(spec, testPasswd, testGroups); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", spec, err, want)
		}
	}
}

func TestUserNames(t *testing.T) {
	got := userNames(testPasswd + "toor:x:0:0::/:\n" + strings.Repeat("n", 65) + ":x:5:5::/:\n")
	if want := (map[uint32][]byte{0: []byte("root"), 1000: []byte("ann")}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The highest ID would leave the workload running as root.
func FuzzFindUser(f *testing.F) {
	f.Add("ann:video", testPasswd, testGroups)
	f.Add("a", "a:x:4294967295:4294967295::/", "")
	f.Fuzz(func(t *testing.T, spec, passwd, groups string) {
		got, err := findUser(spec, passwd, groups)
		if err == nil && slices.Contains(append(got.groups, got.uid, got.gid), math.MaxUint32) {
			t.Errorf("got %v", got)
		}
	})
}
