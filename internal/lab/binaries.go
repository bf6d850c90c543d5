package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/palisade-sandbox/palisade"

// Binary returns the path of a program that was named to [WithBinaries]. They
// are all in one directory, which is a tmpfs in a lab host.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(os.Getenv(binariesVariable), name)
	if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
		t.Fatalf("%s was not built: pass lab.WithBinaries(%q) to lab.Main", name, name)
	}
	return path
}

// variantSuffix ends the name of a command that is built with other eBPF programs.
const variantSuffix = "-variant"

// buildBinaries builds the named programs into dir and returns their paths.
func buildBinaries(dir string, names []string) ([]string, error) {
	if err := os.Chmod(dir, 0o755); err != nil { // Tests run them as other users too.
		return nil, err
	}
	var paths, packages []string
	for _, name := range names {
		path := filepath.Join(dir, filepath.Base(name))
		paths = append(paths, path)
		switch source := findSource(name); {
		case strings.HasSuffix(source, ".c"):
			cc := exec.Command("gcc", "-O2", "-Wall", "-Werror", "-static", "-pthread", "-o", path, source)
			if err := runTool(cc); err != nil {
				return nil, err
			}
		case strings.HasSuffix(name, variantSuffix):
			command := module + "/cmd/" + strings.TrimSuffix(name, variantSuffix)
			if err := goBuild(path, "-X "+module+"/internal/bpf.Variant=2", command); err != nil {
				return nil, err
			}
		case source != "":
			packages = append(packages, source)
		case strings.Contains(name, "/"):
			packages = append(packages, module+"/"+name)
		default:
			packages = append(packages, module+"/cmd/"+name)
		}
	}
	if len(packages) == 0 {
		return paths, nil
	}
	return paths, goBuild(dir+"/", "", packages...)
}

// findSource returns the nearest testdata/NAME.c or testdata/NAME, from the
// package's directory up to the module's root, or "" if there is none.
func findSource(name string) string {
	for dir := "./"; ; dir += "../" {
		for _, file := range []string{name + ".c", name} {
			if source := dir + "testdata/" + file; exists(source) {
				return source
			}
		}
		if abs, err := filepath.Abs(dir); err != nil || abs == "/" || exists(dir+"go.mod") {
			return ""
		}
	}
}

func buildInit(dir string) (string, error) {
	return filepath.Join(dir, "labinit"), goBuild(dir+"/", "", module+"/internal/lab/labinit")
}

func goBuild(output, linkerFlags string, packages ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-ldflags=-s -w " + linkerFlags, "-o", output}, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return runTool(cmd)
}

func runTool(cmd *exec.Cmd) error {
	if cmd.Err != nil {
		return needsSetup(cmd.Err)
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func needsSetup(cause error) error {
	return fmt.Errorf("%w; run `make setup` as root", cause)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
