package ocsftest

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

func TestParseRefusesWhatIsNotValid(t *testing.T) {
	line := Check(t, &api.Event{Body: &api.Event_Exit{Exit: &api.Exit{}}}).Line + "\n"
	for want, edit := range map[string][2]string{
		"attribute_unknown":                {`"time"`, `"colour":1,"time"`},
		"attribute_required_missing":       {`"severity_id"`, `"count"`},
		"attribute_enum_sibling_incorrect": {`"Terminate"`, `"Launch"`},
		"attribute_deprecated":             {`"app_name"`, `"invoked_by"`},
		"whole line":                       {"\n", ""},
		"UTF-8":                            {"Palisade", "\xff"},
		"decode":                           {"\n", "{}\n"},
	} {
		_, err := Parse([]byte(strings.Replace(line, edit[0], edit[1], 1)))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q for %q: got %v, want %s", edit[1], edit[0], err, want)
		}
	}
}
