// Reference writes the event reference and the index template from what the encoder really writes.
// Its argument is the module's root.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "reference:", err)
		os.Exit(1)
	}
}

func run(root string) error {
	definitions, err := os.ReadFile(filepath.Join(root, "api/events.proto"))
	if err != nil {
		return err
	}
	seen, err := observe()
	if err != nil {
		return err
	}
	reference, pageErr := page(seen, string(definitions))
	template, templateErr := indexTemplate(seen)
	if err := errors.Join(pageErr, templateErr); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(root, "docs/event-reference.md"), []byte(reference), 0o644),
		os.WriteFile(filepath.Join(root, "deploy/siem/index-template.json"), template, 0o644))
}
