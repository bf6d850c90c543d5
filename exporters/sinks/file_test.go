package sinks

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func pathsIn(t *testing.T, name string) (paths []string) {
	for _, event := range ocsftest.Read(t, []byte(readFile(name))) {
		paths = append(paths, event.File.Path)
	}
	return paths
}

func TestFileRotatesItself(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{}), filepath.Join(t.TempDir(), "events")
	var want, got []string
	for i := range 500 {
		want = append(want, fmt.Sprint("/", i))
	}
	r.deny("a", want...)
	r.run(config.Sink{Type: "file", Path: path, MaxBytes: 64 << 10, MaxFiles: 2}).settles(500)
	for _, name := range []string{path + ".2", path + ".1", path} {
		if got = append(got, pathsIn(t, name)...); len(readFile(name)) == 0 || len(readFile(name)) > 64<<10 {
			t.Errorf("%s has %d bytes", name, len(readFile(name)))
		}
	}
	if !slices.Equal(got, want[len(want)-len(got):]) || readFile(path+".3") != "" {
		t.Errorf("the files have %v", got)
	}
}

func TestFileFollowsAnOutsideRotation(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{}), filepath.Join(t.TempDir(), "events")
	sink := r.run(config.Sink{Type: "file", Path: path})
	for i, rotate := range []func() error{
		func() error { return os.Rename(path, path+".old") }, func() error { return os.Truncate(path, 0) }, func() error { return os.Remove(path) },
	} {
		must(t, rotate())
		r.deny(fmt.Sprint(i), fmt.Sprint("/", i))
		if sink.settles(uint64(i + 1)); !slices.Equal(pathsIn(t, path), []string{fmt.Sprint("/", i)}) {
			t.Errorf("after rotation %d it has %s", i, readFile(path))
		}
	}
}

func TestFileThatEndsInHalfALine(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{}), filepath.Join(t.TempDir(), "events")
	must(t, os.WriteFile(path, []byte(`{"ti`), 0o600))
	r.deny("a", "/a")
	r.run(config.Sink{Type: "file", Path: path}).settles(1)
	if _, rest, _ := strings.Cut(readFile(path), "\n"); len(ocsftest.Read(t, []byte(rest))) != 1 {
		t.Errorf("it has %s", readFile(path))
	}
}

func TestFilter(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{}), filepath.Join(t.TempDir(), "events")
	total := len(r.fill())
	status := r.run(config.Sink{Type: "file", Path: path, Events: []string{"denied", "grant", "sandbox.ended"}}).settles(uint64(total))
	var codes []string
	for _, event := range ocsftest.Read(t, []byte(readFile(path))) {
		codes = append(codes, event.Metadata.EventCode)
	}
	const want = "agent.heartbeat connection.denied device.denied dns.denied exec.denied exec.killed file.denied file.killed finding.loss " +
		"grant.expired grant.given grant.revoked module.denied module.killed sandbox.ended syscall.denied syscall.killed"
	if got := strings.Join(slices.Compact(slices.Sorted(slices.Values(codes))), " "); got != want || status.Notices.Filtered != uint64(total-len(codes)) {
		t.Errorf("got %s, and %v of %d", got, status, total)
	}
}

func TestEveryEventCanBeCutToTheLeastLimit(t *testing.T) {
	t.Parallel()
	sink := newRig(t, spool.Options{}).run(config.Sink{Type: "file", Path: os.DevNull, MaxEventBytes: 4096})
	sink.kill()
	labelled := sample.Judged(sample.Exec(), nil)
	labelled.Sandbox = &api.Sandbox{Id: "a", Labels: map[string]string{"large": strings.Repeat("a", 5000)}}
	for _, event := range append(sample.All(), sample.Judged(largest(), nil), labelled) {
		line, fits := sink.encode(nil, event)
		if !fits || len(line) > 4096 || ocsftest.Read(t, append(line, '\n'))[0].Metadata.UID != event.Uid {
			t.Errorf("%d bytes are left of %.300v", len(line), event)
		}
	}
}
