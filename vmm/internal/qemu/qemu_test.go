package qemu

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestRememberAsksOncePerKey(t *testing.T) {
	t.Setenv("PALISADE_CACHE", t.TempDir())
	if _, err := remember(t.Context(), "probe", "boot 1\n", func() (string, error) { return "", context.Canceled }); err == nil {
		t.Error("the error was lost")
	}
	var asked atomic.Int32
	for i, key := range []string{"boot 1\n", "boot 2\n"} {
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				got, err := remember(t.Context(), "probe", key, func() (string, error) { asked.Add(1); return "answer", nil })
				if got != "answer" || err != nil {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		callers.Wait()
		if int(asked.Load()) != i+1 {
			t.Fatalf("asked %d times for %d keys", asked.Load(), i+1)
		}
	}
}

func TestOpenDisk(t *testing.T) {
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	const qcow2 = "QFI\xfb\x00\x00\x00\x03"
	for _, test := range []struct{ image, want string }{
		{zeros(1080) + "\x53\xef", "raw ext4"},
		{"hsqs", "raw squashfs"},
		{qcow2, "qcow2 ext4"},
		{qcow2 + zeros(7) + "\x68", "refers to another file"},
		{qcow2 + zeros(71) + "\x04", "refers to another file"},
		{zeros(510) + "\x55\xaa", "partition table"},
		{"", "not qcow2"},
	} {
		path := filepath.Join(t.TempDir(), "image")
		if err := os.WriteFile(path, []byte(test.image), 0o600); err != nil {
			t.Fatal(err)
		}
		var got string
		if disk, err := OpenDisk(path); err != nil {
			got = err.Error()
		} else {
			got = disk.Format + " " + disk.FileSystem
			_ = disk.File.Close()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
