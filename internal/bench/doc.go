// Package bench measures what enforcement costs a workload, in instructions,
// and holds the figures to their budgets. It consists of tests and benchmarks.
package bench
