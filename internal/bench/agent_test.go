package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
)

// agent is the real one, with its default settings and a file sink.
type agent struct {
	*daemon.Host
	pid  int
	sink string
}

// BenchmarkAgent measures the agent's own instructions and memory.
func BenchmarkAgent(b *testing.B) {
	prepare(b)
	a := &agent{Host: daemon.New(b), sink: filepath.Join(b.TempDir(), "events")}
	must(b, os.WriteFile(a.ConfigFile, fmt.Appendf(nil, "dns: [192.0.2.1]\nsinks: [{type: file, path: %s, maxBytes: 4GiB}]\n", a.sink), 0o600))
	a.WritePolicy("files", filesPolicy(10))
	a.WritePolicy("job", "extends: [medium-risk]\n")
	a.pid = a.StartAgent().PID()
	measure(b, "job", a.job)
	measure(b, "burst", func(b *testing.B) {
		a.burst(b)
		b.ReportMetric(mapMemory(b), "maps-MiB")
	})
	measure(b, "sandboxes", a.grow)
}

// attach returns the cgroup of a new sandbox with a link.
func (a *agent) attach(id, policy string) string {
	box := a.NewSandbox(id)
	box.Idle() // or the sandbox would end between two programs
	box.Attach(policy, "--accept-weaker-boundary").Succeeds()
	return string(box.Group)
}

// drain returns once the sink has an event of a program that starts now in a sandbox's cgroup.
func (a *agent) drain(b *testing.B, cgroup string) {
	b.Helper()
	mark := fmt.Sprint("mark-", time.Now().UnixNano())
	until(b, "the sink to catch up", func() bool {
		// It has no such file. Its event is made each time, as a full ring drops it.
		_, _ = start(b, cgroup, opens.command(b, deniedFile+mark))
		file, err := os.Open(a.sink)
		must(b, err)
		defer file.Close()
		_, _ = file.Seek(-64<<10, io.SeekEnd) // a shorter file is read whole
		tail, err := io.ReadAll(file)
		must(b, err)
		return bytes.Contains(tail, []byte(mark))
	})
}

// burst has one sandbox make distinct denials as fast as it can.
func (a *agent) burst(b *testing.B) {
	denials, cgroup := workload{"denied", 200_000, 1}, a.attach("burst", "files")
	a.drain(b, cgroup)
	before := instructionsOf(b, a.pid)
	_, err := start(b, cgroup, denials.command(b, deniedFile))
	must(b, err)
	a.drain(b, cgroup)
	spent := instructionsOf(b, a.pid) - before
	b.ReportMetric(memoryOf(b, a.pid, "VmRSS"), "resident-MiB")
	b.ReportMetric(memoryOf(b, a.pid, "RssAnon"), "heap-MiB")

	file, err := os.Open(a.sink)
	must(b, err)
	defer file.Close()
	var delivered float64
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if bytes.Contains(lines.Bytes(), []byte(`"event_code":"file.denied"`)) {
			delivered++
		}
	}
	must(b, lines.Err())
	b.ReportMetric(spent/delivered, "instructions/event")
	b.ReportMetric(100*delivered/float64(denials.total()), "delivered-%")
}

// job unpacks and compiles this repository's C programs, outside any sandbox and then in one.
func (a *agent) job(b *testing.B) {
	const script = `cd $(mktemp -dp /workspace) && tar -xf ../sources.tar && find . -name '*.c' -exec gcc -O2 -c {} + && rm -r ./*`
	must(b, os.MkdirAll("/workspace", 0o755))
	must(b, exec.Command("tar", "-cf", "/workspace/sources.tar", "-C", "../..",
		"testdata/actor.c", "internal/bench/testdata/repeat.c", "enforcer/internal/tasktest/testdata/worker.c").Run())
	const rounds = 5
	run := func(cgroup string, rounds int) float64 {
		before := field(b, cgroup+"/cpu.stat", "usage_usec")
		for range rounds {
			_, err := start(b, cgroup, exec.Command("sh", "-c", script))
			must(b, err)
		}
		return 1000 * (field(b, cgroup+"/cpu.stat", "usage_usec") - before)
	}
	run(newCgroup(b), 1) // fills the caches
	bare, cgroup := run(newCgroup(b), rounds), a.attach("job", "job")
	a.drain(b, cgroup)
	before := instructionsOf(b, a.pid)
	confined := run(cgroup, rounds)
	a.drain(b, cgroup)
	b.ReportMetric(bare/1e6, "bare-M-instructions")
	b.ReportMetric(100*(confined-bare)/bare, "added-inline-%")
	b.ReportMetric(100*(instructionsOf(b, a.pid)-before)/bare, "added-by-agent-%")
	a.Do("detach", "job")
}

// grow measures what each further sandbox takes.
func (a *agent) grow(b *testing.B) {
	const count = 20
	maps := mapMemory(b)
	for i := range count {
		a.attach(fmt.Sprint("idle", i), "files")
	}
	b.ReportMetric((mapMemory(b)-maps)/count, "maps-MiB/sandbox")
}
