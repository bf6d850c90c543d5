package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
)

// project updates dir as the kubelet does a ConfigMap's volume.
func project(t *testing.T, dir string, generation int) {
	t.Helper()
	data, files := fmt.Sprint("..", generation), map[string]string{"top.yaml": "extends: [a, b, c, d]"}
	for _, name := range []string{"a", "b", "c", "d"} {
		files[name+".yaml"] = fmt.Sprintf("name: %s\nfiles: {deny: [/%d]}", name, generation)
	}
	write(t, filepath.Join(dir, data), files)
	must(t, os.Symlink(data, filepath.Join(dir, "..data_tmp")))
	must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	for name := range files {
		if err := os.Symlink("..data/"+name, filepath.Join(dir, name)); !errors.Is(err, os.ErrExist) {
			must(t, err)
		}
	}
	must(t, os.RemoveAll(filepath.Join(dir, fmt.Sprint("..", generation-1))))
}

func allOf(generation int) string {
	return strings.TrimSpace(strings.Repeat(fmt.Sprintf("/%d ", generation), 4))
}

func await(t *testing.T, c *Catalog, name, rules string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); values(named(t, c, name)) != rules; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s has the rules %q, want %q", name, values(named(t, c, name)), rules)
		}
	}
}

// background runs work until the test ends.
func background(t *testing.T, work func(context.Context)) {
	var group sync.WaitGroup
	group.Go(func() { work(t.Context()) })
	t.Cleanup(group.Wait)
}

func TestSwapsNeverMixGenerations(t *testing.T) {
	dir := t.TempDir()
	project(t, dir, 0)
	c, _, err := Open(dir)
	must(t, err)
	var reloads atomic.Int64
	background(t, func(ctx context.Context) {
		for ctx.Err() == nil {
			changed, _ := c.Reload()
			top := c.current.Load().entries["top"]
			if rules := strings.Fields(values(top.policy)); top.err != nil || strings.Count(values(top.policy)+" ", rules[0]+" ") != 4 {
				t.Errorf("the rules are %q, with %v", rules, top.err)
			}
			if changed {
				reloads.Add(1)
			}
		}
	})
	generation := 0
	for generation < 300 || reloads.Load() < 10 && !t.Failed() {
		generation++
		project(t, dir, generation)
		time.Sleep(time.Duration(generation%4) * time.Millisecond)
	}
	await(t, c, "top", allOf(generation))
}

func TestWatchFollowsTheDirectory(t *testing.T) {
	for name, poll := range map[string]time.Duration{"inotify alone": time.Hour, "polling alone": 10 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			var watcher *fsnotify.Watcher
			if poll == time.Hour {
				var err error
				watcher, err = fsnotify.NewWatcher()
				must(t, err)
				t.Cleanup(func() { _ = watcher.Close() })
			}
			c, dir := open(t, map[string]string{"top.yaml": ""})
			write(t, dir, map[string]string{"top.yaml": "files: {deny: [/early]}"})
			background(t, func(ctx context.Context) {
				c.watch(ctx, watcher, timing{quiet: 10 * time.Millisecond, longest: 50 * time.Millisecond, poll: poll}, func() { c.Reload() })
			})
			await(t, c, "top", "/early")

			write(t, dir, map[string]string{"top.yaml": "files: {deny: [/in-place]}"})
			await(t, c, "top", "/in-place")

			// Closing a file is no event of fsnotify's.
			out, err := os.Create(filepath.Join(dir, "top.yaml"))
			must(t, err)
			_, err = out.WriteString(head + "files: {deny: [/slow]}")
			must(t, err)
			for deadline := time.Now().Add(time.Minute); !errors.Is(c.Problem("top"), errBusy) && time.Now().Before(deadline); {
				time.Sleep(5 * time.Millisecond)
			}
			checkRules(t, c, map[string]string{"top": "/in-place"})
			must(t, out.Close())
			await(t, c, "top", "/slow")

			project(t, dir+".1", 1)
			must(t, errors.Join(os.Rename(dir, dir+".old"), os.Rename(dir+".1", dir)))
			await(t, c, "top", allOf(1))
			project(t, dir, 2)
			await(t, c, "top", allOf(2))

			// As git-sync does it: the directory is a link, which is swapped.
			must(t, os.Rename(dir, dir+".2"))
			for generation := 3; generation <= 4; generation++ {
				target := fmt.Sprint(dir, ".", generation)
				project(t, target, generation)
				must(t, errors.Join(os.Symlink(target, dir+".link"), os.Rename(dir+".link", dir)))
				await(t, c, "top", allOf(generation))
			}
			project(t, dir, 5)
			await(t, c, "top", allOf(5))
		})
	}
}

func TestWatchFindsFilesOutsideTheDirectoryAmidNoise(t *testing.T) {
	c, dir := open(t, map[string]string{"top.yaml": "extends: [../elsewhere/base.yaml]", "../elsewhere/base.yaml": ""})
	background(t, func(ctx context.Context) { c.Watch(ctx, func() { c.Reload() }) })
	background(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if err := os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o600); err != nil {
				t.Error(err)
			}
		}
	})
	for _, rule := range []string{"/1", "/2"} {
		write(t, dir, map[string]string{"../elsewhere/base.yaml": "files: {deny: [" + rule + "]}"})
		await(t, c, "top", rule)
	}
}
