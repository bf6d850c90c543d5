package bench

import (
	"bufio"
	"encoding/gob"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

// BenchmarkGuest measures a guest's sensor from its start until its policy is in force.
func BenchmarkGuest(b *testing.B) {
	prepare(b)
	table, err := policytest.Load(b, daemon.PolicyText("bench", filesPolicy(10))).Compile(nil)
	must(b, err)
	file, err := os.CreateTemp(b.TempDir(), "")
	must(b, err)
	defer file.Close()
	must(b, gob.NewEncoder(file).Encode(table))
	_, err = file.Seek(0, 0)
	must(b, err)

	cgroup := newCgroup(b)
	cmd := exec.Command(lab.Binary(b, "guestsensor"), cgroup)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{file}, os.Stderr
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	must(b, errors.Join(err1, err2, cmd.Start()))
	defer func() { must(b, errors.Join(in.Close(), cmd.Wait())) }()
	_, err = bufio.NewReader(out).ReadString('\n')
	must(b, err)

	pid := cmd.Process.Pid
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(instructionsOf(b, pid)/1e6, "M-instructions")
	b.ReportMetric(100*kernelShare(b, pid), "kernel-%")
	b.ReportMetric(memoryOf(b, pid, "RssAnon"), "heap-MiB")
	b.ReportMetric(memoryOf(b, pid, "VmRSS"), "resident-MiB")
	b.ReportMetric(mapMemory(b), "maps-MiB")
	mustBeDenied(b, cgroup)
}
