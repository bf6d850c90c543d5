package client

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
)

// Policy names a policy as --policy does. An argument with a slash, or that ends
// in .yaml, .yml or .json, is a file: it is read now, with the files that it
// extends. Any other is a name for the agent to find.
func Policy(nameOrFile string) (*api.PolicySource, error) {
	if nameOrFile == "" {
		return nil, errors.New("no policy was named")
	}
	if !strings.Contains(nameOrFile, "/") && !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(nameOrFile)) {
		return &api.PolicySource{Name: nameOrFile}, nil
	}
	files, err := policies.Gather(nameOrFile)
	if err != nil {
		return nil, err
	}
	return &api.PolicySource{Files: files}, nil
}
