package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// discoverable are the kinds of sandbox that the agent can find by itself.
var discoverable = []string{"firecracker", "cloud-hypervisor", "qemu"}

type source string

func (s *source) Parse(text string) error {
	if !slices.Contains(discoverable, text) {
		return fmt.Errorf("can't be discovered; %s", strictyaml.Suggest(text, discoverable))
	}
	*s = source(text)
	return nil
}

type policyName string

func (n *policyName) Parse(text string) error {
	if text == "" || strings.Contains(text, "/") || strings.ContainsFunc(text, unicode.IsSpace) {
		return errors.New("isn't a policy's name; name a shipped profile, or a policy in the agent's directory")
	}
	*n = policyName(text)
	return nil
}

type absolutePath string

func (p *absolutePath) Parse(text string) error {
	if !isOwnPath(text) || strings.Contains(text, "*") {
		return errors.New("isn't the absolute path of one file or directory")
	}
	*p = absolutePath(filepath.Clean(text))
	return nil
}

// minSilence leaves room for a guest to be dialled again.
const minSilence = 5 * time.Second

type silence strictyaml.Duration

func (s *silence) Parse(text string) error {
	if err := (*strictyaml.Duration)(s).Parse(text); err != nil {
		return err
	}
	if time.Duration(*s) < minSilence {
		return fmt.Errorf("is less than %s, which a healthy guest may need", minSilence)
	}
	return nil
}

func texts[T ~string](values []T) (all []string) {
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}
