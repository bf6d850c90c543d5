package strictyaml

import (
	"path/filepath"
	"slices"
	"strings"
)

// HasExtension reports whether a path ends as a YAML or JSON file's does.
func HasExtension(path string) bool { return slices.Contains(Extensions(), filepath.Ext(path)) }

// Extensions lists those endings.
func Extensions() []string { return []string{".yaml", ".yml", ".json"} }

// IsListed reports whether a directory's entry counts as one of its YAML files.
// Hidden files don't, nor do the backups and swap files of editors.
func IsListed(name string) bool { return HasExtension(name) && !strings.HasPrefix(name, ".") }
