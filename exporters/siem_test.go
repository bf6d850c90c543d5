package exporters_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

func contents(t *testing.T, name string) string {
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// The end-to-end tests show that each rule matches a real event. This shows that none was left out of them.
func TestEverySigmaRuleIsTaggedTriedAndQuiet(t *testing.T) {
	var endToEnd strings.Builder
	err := filepath.WalkDir("../e2e", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			endToEnd.WriteString(contents(t, path))
		}
		return err
	})
	files, _ := filepath.Glob(siem.Shipped("sigma/*.yml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("%d rules, %v", len(files), err)
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yml")
		if !regexp.MustCompile(`siem\.Detects\([\w.]+, "` + name + `"`).MatchString(endToEnd.String()) {
			t.Errorf("no end-to-end test tries %s", name)
		}
		if !slices.ContainsFunc(siem.Rule(t, name).Tags, regexp.MustCompile(`^attack\.t\d{4}`).MatchString) {
			t.Errorf("%s has no technique", name)
		}
		for _, ordinary := range []ocsftest.Event{
			ocsftest.Check(t, sample.Judged(sample.Exec(), nil)), ocsftest.Check(t, sample.Judged(sample.Read("/a"), sample.Deny())),
			ocsftest.Check(t, sample.Judged(sample.Ended(), nil)),
		} {
			if siem.Matches(t, name, ordinary) {
				t.Errorf("%s matches %s", name, ordinary)
			}
		}
	}
}

func TestSplunkSettingsNameRealFields(t *testing.T) {
	reference := contents(t, "../docs/event-reference.md")
	fields := regexp.MustCompile(`"([a-z_.]+)" ASNEW|'([a-z_.]+)'`).FindAllStringSubmatch(contents(t, siem.Shipped("splunk-props.conf")), -1)
	for _, field := range fields {
		if !strings.Contains(reference, "| `"+field[1]+field[2]+"` |") {
			t.Errorf("no event has %s", field[0])
		}
	}
	if len(fields) == 0 {
		t.Error("they name no field")
	}
}
