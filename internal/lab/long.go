package lab

import "os"

const longVariable = "PALISADE_LONG"

// Count returns how often a test repeats something: long under `make test-long`,
// which sets PALISADE_LONG, and otherwise short.
func Count(short, long int) int {
	if os.Getenv(longVariable) != "" {
		return long
	}
	return short
}
