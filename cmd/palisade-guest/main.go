// Palisade-guest is the init of a Palisade sandbox. In a VM it is also the
// sensor and enforcer for the guest's kernel. Under another init it is only
// that, as "palisade-guest serve".
package main

import (
	"fmt"
	"os"

	"github.com/palisade-sandbox/palisade/internal/guest"
)

func main() {
	run := guest.Run
	if guest.IsVerb(os.Args[1:]) {
		run = guest.RunVerb
	}
	if err := run(os.Args[1:], os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "palisade-guest:", err)
		os.Exit(guest.ExitCode(err))
	}
}
