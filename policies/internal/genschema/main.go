// Command genschema writes the JSON Schema of policy files to the file that it is given.
package main

import (
	"log"
	"os"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: genschema FILE")
	}
	schema, err := document.Schema()
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(os.Args[1], append(schema, '\n'), 0o644); err != nil {
		log.Fatal(err)
	}
}
