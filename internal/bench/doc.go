// Package bench measures what Palisade costs, in instructions and memory,
// and holds an open to its budget. It consists of tests and benchmarks.
package bench
