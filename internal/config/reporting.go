package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

const maxPatterns = 64

// Redact says what is taken out of events.
type Redact struct {
	// NoBuiltin switches the built-in rules off.
	NoBuiltin bool
	Patterns  map[string]*regexp.Regexp
}

type redaction struct {
	Builtin  truth                      `key:"builtin"`
	Patterns map[string]strictyaml.Text `key:"patterns"`
}

func (r *redaction) Check() error {
	_, err := r.compile()
	return err
}

func (r *redaction) compile() (Redact, error) {
	compiled := Redact{NoBuiltin: r.Builtin == "false"}
	if len(r.Patterns) > maxPatterns {
		return compiled, fmt.Errorf("has more than the limit of %d patterns; join some with |", maxPatterns)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Patterns)) {
		if err := new(shortName).Parse(name); err != nil {
			return compiled, fmt.Errorf("has the pattern %.70q, which %w", name, err)
		}
		pattern, err := regexp.Compile(string(r.Patterns[name]))
		if err != nil {
			return compiled, fmt.Errorf("has the pattern %s, which isn't a regular expression as Go writes them: %.200q", name, err.Error())
		} else if pattern.MatchString("") {
			return compiled, fmt.Errorf("has the pattern %s, which matches where there is nothing; have it need a character", name)
		}
		if compiled.Patterns == nil {
			compiled.Patterns = map[string]*regexp.Regexp{}
		}
		compiled.Patterns[name] = pattern
	}
	return compiled, nil
}

type truth string

func (truth) Choices() []string { return []string{"true", "false"} }

type listenAddress string

func (a *listenAddress) Parse(text string) error {
	if _, err := splitAddress(text); err != nil {
		return errors.New("isn't an address and a port; write it like 127.0.0.1:9464")
	}
	*a = listenAddress(text)
	return nil
}

type heartbeat strictyaml.Duration

func (h *heartbeat) Parse(text string) error {
	if err := (*strictyaml.Duration)(h).Parse(text); err != nil {
		return err
	}
	if time.Duration(*h) < time.Second {
		return errors.New("is less than 1s")
	}
	return nil
}
