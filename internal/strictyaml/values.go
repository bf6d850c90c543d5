package strictyaml

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Scalar is a value that is read from its text, so that quotes don't matter.
// An error continues a sentence that starts with that text.
type Scalar interface{ Parse(text string) error }

// Choice is a string that takes one of a few values.
type Choice interface{ Choices() []string }

// checker is a list or mapping whose entries depend on each other.
type checker interface{ Check() error }

// Choose returns the one of choices that text is, in any letter case.
func Choose(text string, choices []string) (string, error) {
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); i >= 0 {
		return choices[i], nil
	}
	return "", fmt.Errorf("is unknown; %s", Suggest(text, choices))
}

// Text is any text but the empty one.
type Text string

// Parse implements Scalar.
func (t *Text) Parse(text string) error {
	*t = Text(text)
	return nil
}

// SizePattern matches the text of a Size.
var SizePattern = regexp.MustCompile(`^([0-9]+(?:\.[0-9]{1,2})?) ?([KMGT]i?B|kB|B)?$`)

// Duration is a positive time.
type Duration time.Duration

// Parse implements Scalar.
func (d *Duration) Parse(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("isn't a time above 0; write it like 90s, 30m or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

// Size is a positive number of bytes.
type Size uint64

// Parse implements Scalar.
func (s *Size) Parse(text string) error {
	complaint := errors.New("isn't a size above 0; write it like 4096, 500MB or 1GiB")
	parts := SizePattern.FindStringSubmatch(text)
	if parts == nil {
		return complaint
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	if unit := strings.ToUpper(parts[2]); len(unit) > 1 {
		step := 1000.0
		if unit[1] == 'I' {
			step = 1024
		}
		n *= math.Pow(step, float64(1+strings.IndexByte("KMGT", unit[0])))
	}
	if err != nil || n < 1 || n > 1<<62 {
		return complaint
	}
	*s = Size(math.Round(n))
	return nil
}
