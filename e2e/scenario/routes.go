package scenario

import (
	"os"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/routes"
)

// Routes prepares the suite of routes to run through palisade. A VM gets the
// files as its root, which puts them on an overlay.
func Routes(t *testing.T, boundary string, flags ...string) routes.Target {
	t.Helper()
	dir := harness.Tree(t, nil) + "/suite"
	target := routes.Target{Root: dir, Capable: boundary == harness.VM}
	if boundary == harness.VM {
		target.Root = "/suite"
		flags = append([]string{"--rootfs", strings.TrimSuffix(dir, target.Root), "--cpus", "2"}, flags...)
	}
	harness.Must(t, os.Mkdir(dir, 0o755))
	routes.Build(t, dir, target.Root, lab.Binary(t, "actor"))
	target.Run = func(t *testing.T, policy, stdin string, argv ...string) (string, []ocsftest.Event) {
		t.Helper()
		spec := harness.Spec{Boundary: boundary, Policy: policy, Flags: flags, Command: argv, Stdin: strings.NewReader(stdin)}
		result := harness.New(t).Run(spec).Finished(0)
		return result.Stdout, result.Events
	}
	return target
}
