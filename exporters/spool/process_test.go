package spool

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// childDir is set in a copy of the test process, and names its directory.
const childDir = "PALISADE_SPOOL_TEST_DIR"

func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return cmd
}

// onTinyDisk runs test in a private mount namespace, with a tmpfs at dir.
func onTinyDisk(t *testing.T, options string, test func(dir string)) {
	if dir := os.Getenv(childDir); dir != "" {
		must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, options))
		test(dir)
		return
	}
	cmd := child(t, t.TempDir())
	// Go makes every mount private in a namespace from Unshareflags.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func wantFull(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v, want a full disk", err)
	}
}

// fill takes all free space, until the caller gives it back.
func fill(t *testing.T, dir string) (free func()) {
	path := filepath.Join(dir, "filler")
	wantFull(t, os.WriteFile(path, make([]byte, 24<<20), 0o600))
	return func() { must(t, os.Remove(path)) }
}

func TestFullDisk(t *testing.T) {
	onTinyDisk(t, "size=22m", func(disk string) {
		const flood = 3000
		s := open(t, filepath.Join(disk, "spool"), Options{})
		s.Append(denial("quiet", 0))
		must(t, s.Flush())
		free := fill(t, disk)
		want := []string{"quiet/0"}
		for n := 1; n <= flood; n++ {
			if n%100 == 1 {
				s.Append(denial("quiet", n))
				want = append(want, fmt.Sprint("quiet/", n))
			}
			s.Append(padded(denial("flood", n), 10_000))
		}
		wantFull(t, s.Flush())
		if losses := s.Losses(); losses != nil {
			t.Errorf("reported %v while writing fails", losses)
		}
		wantUIDs(t, read(t, s, 0, Filter{Instance: "quiet"}), want...)
		during := read(t, s, 0, Filter{})
		if during.total() != flood+len(want) || len(during.events)*10_000 > backlogBytes+len(want)*10_000 {
			t.Errorf("the backlog has %d events, and %d are skipped", len(during.events), during.skipped)
		}

		free()
		var losses []Loss
		eventually(t, "writing resumes", func() bool { losses = s.Losses(); return losses != nil })
		if l := losses[0]; len(losses) != 1 || l.Sandbox.GetId() != "flood" || l.Events != during.skipped || !strings.Contains(l.Cause, "no space") {
			t.Errorf("losses are %v, want %d of the flooder's", losses, during.skipped)
		}
		must(t, s.Close())
		s = open(t, s.dir, Options{})
		after := read(t, s, 0, Filter{})
		wantUIDs(t, after, during.uids()...)
		if n := lost(s); n != 0 || after.skipped != during.skipped {
			t.Errorf("reopened: lost %d, skipped %d", n, after.skipped)
		}
	})
}

func TestRestartsOnAFullDisk(t *testing.T) {
	onTinyDisk(t, "size=256k", func(disk string) {
		dir := filepath.Join(disk, "spool")
		must(t, open(t, dir, Options{}).Close())
		free := fill(t, disk)
		var end uint64
		for range 3 {
			s := open(t, dir, Options{})
			if s.End() <= end {
				t.Errorf("cursor %d follows %d", s.End(), end)
			}
			s.Append(denial("a", 1))
			s.Append(denial("a", 2))
			end = s.End()
			wantFull(t, s.Close())
		}
		free()
		if n := lost(open(t, dir, Options{})); n != 6 {
			t.Errorf("lost %d, want 6", n)
		}
	})
}

func TestNoRoomForTheDirectory(t *testing.T) {
	onTinyDisk(t, "size=256k,nr_inodes=8", func(disk string) {
		n := 0
		for os.Mkdir(filepath.Join(disk, fmt.Sprint(n)), 0o700) == nil {
			n++
		}
		s := open(t, filepath.Join(disk, "spool"), Options{})
		s.Append(denial("a", 1))
		wantFull(t, s.Flush())
		for i := range n {
			must(t, os.Remove(filepath.Join(disk, fmt.Sprint(i))))
		}
		must(t, s.Flush())
		wantUIDs(t, read(t, openReadOnly(t, s.dir), 0, Filter{}), "a/1")
	})
}

func TestDiskSmallerThanTheSpool(t *testing.T) {
	onTinyDisk(t, "size=768k", func(disk string) {
		s := open(t, disk, Options{MaxBytes: 1 << 20})
		s.Append(denial("quiet", 0))
		for n := range 10_000 {
			s.Append(padded(denial("flood", n), 300))
		}
		must(t, s.Flush())
		wantUIDs(t, read(t, s, 0, Filter{Instance: "quiet"}), "quiet/0")
		if got := read(t, s, 0, Filter{}); got.total() != 10_001 || len(got.events) < 1000 {
			t.Errorf("read %d and skipped %d", len(got.events), got.skipped)
		}
	})
}

// The child floods a small spool, and prints the cursor of each denial that it has
// flushed. A kill may fall in a write, a rewrite or a merge.
func TestFlushedEventsSurviveKill(t *testing.T) {
	const mostRounds = 6
	options := Options{MaxBytes: 512 << 10}
	if dir := os.Getenv(childDir); dir != "" {
		s := open(t, dir, options)
		for round := 0; ; round++ {
			for n := range 200 {
				s.Append(padded(routine("flood", n), 500))
			}
			if round >= mostRounds {
				continue // However late the kill, the denials must not become a flood.
			}
			cursor := s.End() + 1
			s.Append(denial("quiet", int(cursor)))
			must(t, s.Flush())
			fmt.Println(cursor)
		}
	}
	dir := memoryDir(t)
	random := rand.New(rand.NewPCG(2, 2))
	var flushed []uint64
	for range 15 {
		cmd := child(t, dir)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		lines := bufio.NewReader(output)
		for range 1 + random.IntN(mostRounds) {
			var cursor uint64
			_, err := fmt.Fscanln(lines, &cursor)
			must(t, err)
			if len(flushed) > 0 && cursor <= flushed[len(flushed)-1] {
				t.Errorf("cursor %d was reused", cursor)
			}
			flushed = append(flushed, cursor)
		}
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // It reports the kill.
	}
	s := open(t, dir, options)
	stored := map[uint64]int{}
	for _, event := range read(t, s, 0, Filter{Instance: "quiet"}).events {
		stored[event.Sequence]++
	}
	for _, cursor := range flushed {
		if stored[cursor] != 1 {
			t.Errorf("the event at %d is stored %d times", cursor, stored[cursor])
		}
	}
	if losses := s.Losses(); losses != nil {
		t.Errorf("losses: %v", losses)
	}
}
