package lab

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

func testFlag(name string) string { return flag.Lookup("test." + name).Value.String() }

// A selection says which kinds of function the test flags ask for.
type selection struct{ tests, benchmarks bool }

// selectedByFlags saves booting a host in which nothing would run.
func selectedByFlags() (selection, error) {
	self, err := os.Executable()
	if err != nil {
		return selection{}, err
	}
	names, err := exec.Command(self, "-test.list=.").Output()
	if err != nil {
		return selection{}, fmt.Errorf("list the tests: %w", err)
	}
	return selectFrom(strings.Fields(string(names)), testFlag("run"), testFlag("bench"), testFlag("fuzz")), nil
}

func selectFrom(names []string, run, bench, fuzz string) selection {
	s := selection{tests: fuzz != ""}
	for _, name := range names {
		if strings.HasPrefix(name, "Benchmark") {
			s.benchmarks = s.benchmarks || bench != "" && mayMatch(bench, name)
		} else {
			s.tests = s.tests || mayMatch(run, name)
		}
	}
	return s
}

// mayMatch leaves patterns for subtests, and bad ones, to package testing.
func mayMatch(pattern, name string) bool {
	matched, err := regexp.MatchString(pattern, name)
	return matched || err != nil || strings.Contains(pattern, "/")
}

// labArgs returns the flags for the run inside. Where one repeats, the last wins.
func (c *config) labArgs() []string {
	var args []string
	flag.Visit(func(f *flag.Flag) { args = append(args, "-"+f.Name+"="+f.Value.String()) })
	args = append(args, "-test.testlogfile=")
	if !c.countInstructions {
		args = append(args, "-test.bench=")
	}
	if testFlag("v") == "false" {
		args = append(args, "-test.v=true") // Only then are skips printed.
	}
	return append(args, flag.Args()...)
}

// wantsEveryLine reports whether the output of passing tests is to be shown.
func (c *config) wantsEveryLine() bool {
	return testFlag("v") != "false" || testFlag("fuzz") != "" || c.countInstructions && testFlag("bench") != ""
}

// writableDirs maps 9p tags to the directories whose contents the go command,
// or the developer, expects to find after the run.
func writableDirs(packageDir string) map[string]string {
	dirs := map[string]string{}
	if dir := testFlag("gocoverdir"); dir != "" {
		dirs["coverage"] = filepath.Dir(dir)
	}
	if testFlag("fuzz") != "" {
		dirs["package"] = packageDir
	}
	return dirs
}
