// Command guestsensor starts as palisade-guest does, but takes its cgroup as an argument and its
// table from descriptor 3. It prints a line once that is in force, and ends with its standard input.
package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/guest/monitor"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func main() {
	var compiled table.Table
	must(gob.NewDecoder(os.NewFile(3, "table")).Decode(&compiled))
	kernel, err := monitor.OpenKernel(os.Args[1], nil)
	must(err)
	must(kernel.Enforce(compiled, table.ProcessLimit{}))
	go func() { must(kernel.Run(func(*api.Event) {}, nil)) }()
	fmt.Println("enforcing")
	_, err = io.Copy(io.Discard, os.Stdin)
	must(err)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
