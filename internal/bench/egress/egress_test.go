package egress

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

// BenchmarkBulk reports the speed of one TCP stream on the unfiltered link, and each other link's share of it.
func BenchmarkBulk(b *testing.B) {
	const rounds, warmUp, size = 120, 16 << 20, 64 << 20
	// The reader of events is in this process, and must not make the stream's two threads queue in Go's scheduler.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU() + 4))
	for _, r := range []rules{{count: 10000}, {count: 10000, byName: true}} {
		b.Run(r.String(), func(b *testing.B) {
			// The second unfiltered link shows the noise.
			links := newLinks(b, r, unfiltered, palisade, floor, filter{name: "control", passesAll: true})
			for _, direction := range []string{"up", "down"} {
				b.Run(direction, func(b *testing.B) {
					times := interleave(b, links, rounds, func(l *link) (time.Duration, error) {
						client, accepted, err := l.open()
						if err != nil {
							return 0, err
						}
						from, to := client, accepted
						if direction == "down" {
							from, to = to, from
						}
						if err := stream(from, to, warmUp); err != nil {
							return 0, err
						}
						start := time.Now()
						err = stream(from, to, size)
						took := time.Since(start)
						return took, errors.Join(err, reset(client, accepted))
					})
					b.ReportMetric(size*8/median(times[0]), "unfiltered-Gbit/s")
					for i := 1; i < len(links); i++ {
						share := compare(times[0], times[i], func(bare, filtered float64) float64 { return bare / filtered })
						b.ReportMetric(100*share, links[i].name+"-%")
					}
				})
			}
		})
	}
}

// BenchmarkNew reports what each filter adds to a connection with one request and its reply, and to a lookup.
func BenchmarkNew(b *testing.B) {
	const rounds, batch = 100, 20
	for _, r := range []rules{{10, false}, {10000, false}, {10, true}, {10000, true}} {
		b.Run(r.String(), func(b *testing.B) {
			links := newLinks(b, r, unfiltered, palisade, nftRules, nftSet)
			measure := func(name string, operation func(*link) error) {
				b.Run(name, func(b *testing.B) {
					times := interleave(b, links, rounds, func(l *link) (time.Duration, error) {
						err := operation(l) // warms the caches
						start := time.Now()
						for i := 0; i < batch && err == nil; i++ {
							err = operation(l)
						}
						return time.Since(start), err
					})
					b.ReportMetric(median(times[0])/batch/1000, "unfiltered-µs")
					for i := 1; i < len(links); i++ {
						added := compare(times[0], times[i], func(bare, filtered float64) float64 { return filtered - bare })
						b.ReportMetric(added/batch/1000, links[i].name+"-added-µs")
					}
				})
			}
			measure("connection", (*link).request)
			if r.byName {
				measure("lookup", (*link).lookUp)
			}
		})
	}
}

func newLinks(b *testing.B, r rules, filters ...filter) (links []*link) {
	for _, f := range filters {
		links = append(links, newLink(b, f, r))
	}
	return links
}

// interleave gives every link a short turn in each round, in shuffled order, so
// that the machine's other work falls on all alike. It returns each link's nanoseconds, by round.
func interleave(b *testing.B, links []*link, rounds int, turn func(*link) (time.Duration, error)) [][]float64 {
	times := make([][]float64, len(links))
	random := rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		for range rounds {
			for _, i := range random.Perm(len(links)) {
				links[i].inside(b, func() error {
					took, err := turn(links[i])
					times[i] = append(times[i], float64(took))
					return err
				})
			}
		}
	}
	b.ReportMetric(0, "ns/op") // hides it
	return times
}

// compare returns the median of f over the rounds. The machine's speed changes less within a round than between two.
func compare(bare, filtered []float64, f func(bare, filtered float64) float64) float64 {
	results := make([]float64, len(bare))
	for round := range results {
		results[round] = f(bare[round], filtered[round])
	}
	return median(results)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
