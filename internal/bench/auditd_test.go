package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// auditd is Debian's, which make bench unpacks.
type auditd struct {
	programs, dir string
	pid           int
}

func startAuditd(t testing.TB) *auditd {
	t.Helper()
	a := &auditd{programs: filepath.Dir(filepath.Dir(siem.Unpacked(t, "sbin/auditd"))), dir: t.TempDir()}
	config := fmt.Sprintf("log_file = %s\nspace_left = 2\nadmin_space_left = 1\nplugin_dir = %s\n", a.log(), t.TempDir())
	must(t, os.WriteFile(filepath.Join(a.dir, "auditd.conf"), []byte(config), 0o600))
	cmd := a.command("auditd", "-n", "-c", a.dir)
	must(t, cmd.Start())
	a.pid = cmd.Process.Pid
	t.Cleanup(func() {
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		must(t, cmd.Wait())
	})
	until(t, "auditd to start", func() bool { return strings.Contains(a.control(t, "-s"), fmt.Sprintf("\npid %d\n", a.pid)) })
	return a
}

func (a *auditd) log() string { return filepath.Join(a.dir, "log") }

func (a *auditd) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(a.programs, "sbin", name), args...)
	libraries, _ := filepath.Glob(a.programs + "/lib/*-gnu") // the patterns are sound
	more, _ := filepath.Glob(a.programs + "/usr/lib/*-gnu")
	cmd.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(append(libraries, more...), ":")}
	return cmd
}

func (a *auditd) control(t testing.TB, args ...string) string {
	t.Helper()
	out, err := a.command("auditctl", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("auditctl %s: %v: %s", args, err, out)
	}
	return string(out)
}

// watch returns the instructions of the operation under that many rules: directory watches, and one that reports it if Palisade would.
func (a *auditd) watch(b *testing.B, s scenario) float64 {
	b.Helper()
	rules := "-D\n-b 8192\n-w /run/w -p w -k write\n-a always,exit -F arch=b64 -S execve -k exec\n"
	for i := range s.rules - 2 {
		must(b, os.MkdirAll(padding(i), 0o755))
		rules += fmt.Sprintf("-w %s -p rw\n", padding(i))
	}
	file := filepath.Join(a.dir, "rules")
	must(b, os.WriteFile(file, []byte(rules), 0o600))
	a.control(b, "-R", file)
	if loaded := strings.Count(a.control(b, "-l"), "\n"); loaded != s.rules {
		b.Fatalf("%d of %d rules were loaded", loaded, s.rules)
	}
	before := instructionsOf(b, a.pid)
	instructions := s.in(b, newCgroup(b))
	if s.events > 0 {
		until(b, "auditd to log each operation", func() bool {
			log, err := os.ReadFile(a.log())
			must(b, err)
			return strings.Count(string(log), fmt.Sprintf("key=%q", s.operation)) >= s.total()
		})
		b.ReportMetric((instructionsOf(b, a.pid)-before)/float64(s.total()), "daemon-instructions/op")
	}
	return instructions
}
