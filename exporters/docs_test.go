package exporters_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// documented returns what pattern's group matches in a section of the event reference.
func documented(t *testing.T, heading, pattern string) map[string]bool {
	t.Helper()
	page, err := os.ReadFile("../docs/events.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	found := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(section, -1) {
		found[match[1]] = true
	}
	return found
}

func TestReferenceListsWhatIsWritten(t *testing.T) {
	codes, reasons, operations := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, event := range samples() {
		e := ocsftest.Check(t, event)
		codes[fmt.Sprintf("`%s` | %d", e.Metadata.EventCode, e.ClassUID)] = true
		if event.Verdict != nil {
			reasons[e.StatusDetail] = true
		}
		if event.GetFile() != nil {
			operations[fmt.Sprintf("`%s` | %d", e.Unmapped.Operation, e.ActivityID)] = true
		}
	}
	const nameAndNumber, name = "(?m)^\\| (`.+?` \\| \\d+)", "(?m)^\\| `(.+?)`"
	equal(t, "event codes in docs/events.md", documented(t, "Event codes", nameAndNumber), codes)
	equal(t, "reasons in docs/events.md", documented(t, "Reasons", name), reasons)
	equal(t, "file operations in docs/events.md", documented(t, "File operations", nameAndNumber), operations)
}
