// Palisade-guest is the init of a Palisade sandbox. In a VM it is also the
// sensor and enforcer for the guest's kernel. palisade starts it; people don't.
package main

import (
	"fmt"
	"os"

	"github.com/palisade-sandbox/palisade/internal/guest"
)

func main() {
	if err := guest.Run(os.Args[1:], os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "palisade-guest:", err)
		os.Exit(125)
	}
}
