package nettest

import (
	"fmt"
	"testing"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
)

// BenchmarkPacket times the program alone, on a packet of an open flow and on
// one that is judged by the policy and refused. Nothing reads the ring, so the
// second includes an event's making and counting, but not its delivery.
func BenchmarkPacket(b *testing.B) {
	for _, rules := range []int{10, 10000} {
		e, err := enforcer.New(enforcer.Options{RingBytes: 1 << 16})
		must(b, err)
		b.Cleanup(func() { must(b, e.Unload()) })
		policy, last := manyRules(rules)
		p := (&rig{world: newWorld(b), enforcer: e}).start(b, network.NewTap, policy).probe(b)
		for _, c := range []struct {
			name   string
			frame  []byte
			action uint32
		}{
			{"open", p.to(last, tcp, syn(1000, 443)), passed},
			// A frame for a group address gets no answer, so it is the same for each repetition.
			{"judged", patched(p.to(last, tcp, syn(1000, 444)), 0, 1), dropped},
		} {
			b.Run(fmt.Sprintf("%s/rules=%d", c.name, rules), func(b *testing.B) {
				options := runOptions(c.frame, p.Identity().Index)
				options.Repeat = uint32(b.N)
				in(b, p.rig.host, func() error {
					action, err := p.program.Run(options)
					if action != c.action {
						b.Errorf("the program returned %d, want %d", action, c.action)
					}
					return err
				})
			})
		}
	}
}
