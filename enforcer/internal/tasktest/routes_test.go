package tasktest

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/lab/routes"
)

func run(t *testing.T, policy, stdin string, argv ...string) (string, []ocsftest.Event) {
	t.Helper()
	s := confine(t, policytest.Load(t, policy))
	cmd := s.command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.Output()
	must(t, err)
	return string(output), s.events()
}

func onTmpfs(t *testing.T) routes.Target {
	t.Helper()
	root := t.TempDir()
	routes.Build(t, root, root, lab.Binary(t, "actor"))
	return routes.Target{Root: root, Capable: true, Run: run}
}

func TestJail(t *testing.T)           { onTmpfs(t).Jail(t) }
func TestSelfProtection(t *testing.T) { onTmpfs(t).SelfProtection(t) }
func TestSyscalls(t *testing.T)       { onTmpfs(t).Syscalls(t) }
func TestModes(t *testing.T)          { onTmpfs(t).Modes(t) }

// The files start in the lower layer, so the first change to each copies it up.
func TestJailOnOverlay(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"lower", "upper", "work", "root"} {
		must(t, os.Mkdir(dir+"/"+name, 0o755))
	}
	root := dir + "/root"
	routes.Build(t, dir+"/lower", root, lab.Binary(t, "actor"))
	must(t, unix.Mount("overlay", root, "overlay", 0, "lowerdir="+dir+"/lower,upperdir="+dir+"/upper,workdir="+dir+"/work"))
	t.Cleanup(func() { must(t, unix.Unmount(root, 0)) })
	routes.Target{Root: root, Capable: true, Run: run}.Jail(t)
}

func TestStormUnderFullPreemption(t *testing.T) {
	target := onTmpfs(t)
	lab.Preempt(t, "full")
	target.Storm(t)
}
