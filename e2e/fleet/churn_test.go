package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// The agent runs in this process, so that its goroutines and heap can be counted. The test is therefore not parallel.
func TestChurnLeavesEverythingFlat(t *testing.T) {
	const batch = 25
	w := newWorld(t)
	w.WritePolicy("churned", allow(open)+allowNames+"limits: {egressBytes: 1MiB, denials: 100, duration: 1h}\n")
	netns := w.serveHere()
	boxes := make([]*box, batch)
	for i := range boxes {
		boxes[i] = &box{Sandbox: w.NewSandbox(""), world: w}
	}
	churn := func(round int) {
		for i, b := range boxes {
			b.ID, b.process = fmt.Sprint("job-", round, "-", i), b.Idle()
		}
		atOnce(t, boxes, func(i int, b *box) error {
			request := b.Request("churned")
			if request.Netns = netns; i%2 == 0 {
				request.Pid, request.Cgroup = uint32(b.process.PID()), ""
			}
			if i%10 == 0 {
				request.Policy = &api.PolicySource{Yaml: daemon.PolicyText(b.ID, "extends: [churned]\n")}
			}
			_, err := w.Client.Attach(t.Context(), request)
			if err = errors.Join(err, b.isConfined(), b.lookUp("a.good.test"), b.grant(&api.Grant{Host: b.ID + ".test", Ports: []string{"1"}})); err != nil {
				return err
			}
			switch i % 3 {
			case 0:
				_, err = w.Client.Stop(t.Context(), b.selected())
			case 1:
				_, err = w.Client.Detach(t.Context(), &api.DetachRequest{Id: b.ID})
			}
			return err
		})
		for _, b := range boxes {
			b.Renew()
		}
	}
	// settle waits until nothing is left of the links and their sandboxes, and no count is above most.
	settle := func(most map[string]int) (counts map[string]int) {
		var excess []string
		for deadline := time.Now().Add(daemon.Patience); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
			last := counts
			counts, excess = w.census(), nil
			for what, count := range counts {
				if most != nil && count > most[what] || count > 0 && strings.HasSuffix(what, "/tcx") {
					excess = append(excess, fmt.Sprintf("%s: %d, from %d", what, count, most[what]))
				}
			}
			if len(w.live()) == 0 && excess == nil && maps.Equal(counts, last) {
				return counts
			}
		}
		t.Fatalf("these have grown: %q", excess)
		return nil
	}

	churn(0)
	before, heapBefore := settle(nil), liveHeap()
	rounds := lab.Count(100, 2000) / batch
	for round := range rounds {
		churn(round + 1)
	}
	after, heapAfter := settle(before), liveHeap()
	t.Logf("over %d sandboxes the heap went from %d to %d bytes\nbefore: %v\nafter:  %v", rounds*batch, heapBefore, heapAfter, before, after)
	if heapAfter > heapBefore+1<<20 {
		t.Errorf("the heap grew from %d to %d bytes", heapBefore, heapAfter)
	}
	w.hasNoFindings()
}

// serveHere runs an agent in this process, and returns the path of the namespace that the links are in.
func (w *world) serveHere() (netns string) {
	var ns *os.File
	harness.Must(w.t, w.Net.Do(func() (err error) { ns, err = namespace.Current(); return err }))
	ctx, stop := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error, 1)
	go func() {
		done <- agent.Serve(ctx, agent.Daemon{
			Options: agent.Options{Socket: w.Socket, StateDir: w.StateDir, PolicyDir: w.PolicyDir, ConfigFile: w.ConfigFile, Warn: func(message string) { w.t.Error(message) }},
			Ready:   func(int) { close(ready) },
		})
	}()
	select {
	case <-ready:
	case err := <-done:
		stop()
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { stop(); harness.Must(w.t, errors.Join(<-done, ns.Close())) })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd())
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// census counts goroutines, descriptors, the pins in each directory and the entries of each pinned map.
func (w *world) census() map[string]int {
	counts := map[string]int{"goroutines": runtime.NumGoroutine()}
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	harness.Must(w.t, err)
	for _, descriptor := range descriptors {
		// The spool's files come and go with its size.
		if target, err := os.Readlink(descriptor); err == nil && !strings.HasPrefix(target, filepath.Join(w.StateDir, agent.SpoolName)) {
			counts["descriptors"]++
		}
	}
	pins := filepath.Join(w.StateDir, "pins")
	harness.Must(w.t, fs.WalkDir(os.DirFS(pins), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		counts["pins in "+filepath.Dir(path)]++
		if pinned, err := ebpf.LoadPinnedMap(filepath.Join(pins, path), nil); err == nil {
			defer pinned.Close()
			if n := entries(pinned); n > 0 {
				counts["entries of "+path] = n
			}
		}
		return nil
	}))
	return counts
}

// entries counts nothing in a plain array, whose size is fixed, or in a map that has no keys to list.
func entries(m *ebpf.Map) (count int) {
	if m.Type() == ebpf.Array || m.Type() == ebpf.PerCPUArray {
		return 0
	}
	for key, err := m.NextKeyBytes(nil); key != nil && err == nil; key, err = m.NextKeyBytes(key) {
		if value, _ := m.LookupBytes(key); value != nil {
			count++
		}
	}
	return count
}
