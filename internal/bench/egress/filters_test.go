package egress

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	bpflink "github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/sensor"
)

// rules each allow port 80 of one address, or of one name. The last is the server's.
type rules struct {
	count  int
	byName bool
}

func (r rules) String() string {
	if r.byName {
		return fmt.Sprintf("host=%d", r.count)
	}
	return fmt.Sprintf("cidr=%d", r.count)
}

// address scatters the rules over the range that is reserved for benchmarks.
func (r rules) address(i int) netip.Addr {
	if i == r.count-1 {
		return server.Addr()
	}
	n := i * 40503 % (1 << 17)
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)})
}

// hostOf returns a name that takes 16 bytes in a query, the most that nftables compares at once.
func hostOf(i int) string { return fmt.Sprintf("h%05d.eg.test", i) }

type filter struct {
	name      string
	install   func(*link, rules)
	passesAll bool
}

var (
	unfiltered = filter{name: "unfiltered", passesAll: true}
	palisade   = filter{name: "palisade", install: guard}
	// floor is the least that any tc program costs.
	floor = filter{name: "empty-program", passesAll: true, install: attachEmpty}
	// nftRules has a rule for each rule, and nftSet has them all in one hashed set.
	nftRules = filter{name: "nft-rules", install: func(l *link, r rules) { loadNftables(l, r, false) }}
	nftSet   = filter{name: "nft-set", install: func(l *link, r rules) { loadNftables(l, r, true) }}
)

// guard puts Palisade on the link, and reads and decodes its events.
func guard(l *link, r rules) {
	b := l.b
	var text strings.Builder
	text.WriteString("apiVersion: palisade/v1\negress:\n  allow:\n")
	for i := range r.count {
		if r.byName {
			fmt.Fprintf(&text, "    - {host: %s, ports: [80]}\n", hostOf(i))
		} else {
			fmt.Fprintf(&text, "    - {cidr: %s, ports: [80]}\n", r.address(i))
		}
	}
	identity := l.Identity()
	identity.Resolvers = []netip.Addr{nameServer.Addr()}
	compiled, err := policytest.Load(b, text.String()).Network(policies.Host{Resolvers: identity.Resolvers})
	must(b, err)

	e, err := enforcer.New(enforcer.Options{})
	must(b, err)
	b.Cleanup(func() { must(b, e.Unload()) })
	sandbox, err := e.NewSandbox()
	must(b, err)
	must(b, sandbox.SetTerms([]table.Terms{{Policy: compiled}}))
	must(b, l.bed.Do(func() error { return sandbox.GuardLink(identity) }))
	ring, err := sensor.NewRing(e.Events())
	must(b, err)
	var events uint64
	ended := make(chan error)
	go func() { ended <- ring.Run(func(sensor.Record) { events++ }, nil) }()
	b.Cleanup(func() {
		must(b, errors.Join(sandbox.CloseLinks(), ring.Stop(), <-ended))
		counts, err := sandbox.Counts()
		must(b, err)
		if events == 0 || events != counts.Generated {
			b.Errorf("%d of %d events were read", events, counts.Generated)
		}
	})
}

func attachEmpty(l *link, _ rules) {
	const next = -1
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, next), asm.Return()}})
	must(l.b, err)
	defer program.Close()
	for _, hook := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
		var attached bpflink.Link
		must(l.b, l.bed.Do(func() (err error) {
			attached, err = bpflink.AttachTCX(bpflink.TCXOptions{Interface: l.Identity().Index, Program: program, Attach: hook})
			return err
		}))
		l.b.Cleanup(func() { must(l.b, attached.Close()) })
	}
}

// loadNftables filters the link's forwarded packets. nftables knows no names, so
// it stands in with less work: it compares a query's name as bytes at a fixed
// offset, has every name's address beforehand, and reads no answer and no request.
func loadNftables(l *link, r rules, asSet bool) {
	var addresses, names []string
	for i := range r.count {
		addresses = append(addresses, fmt.Sprintf("%s . 80", r.address(i)))
		names = append(names, fmt.Sprintf("0x%x", wireName(hostOf(i))))
	}
	accept := func(match string, values []string) string {
		if asSet {
			return fmt.Sprintf("%s { %s } accept\n", match, strings.Join(values, ", "))
		}
		var chain strings.Builder
		for _, value := range values {
			fmt.Fprintf(&chain, "%s %s accept\n", match, strings.Replace(value, " . ", " tcp dport ", 1))
		}
		return chain.String()
	}
	connections, queries := accept("ip daddr", addresses), ""
	if asSet {
		connections = accept("ip daddr . tcp dport", addresses)
	}
	if r.byName {
		queries = accept("@th,160,128", names)
	}
	var output bytes.Buffer
	cmd := exec.Command("/usr/sbin/nft", "-f", "-")
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`table inet bench {
		chain queries {
			%s
			drop
		}
		chain forward {
			type filter hook forward priority 0; policy drop;
			ip daddr %s udp dport 53 goto queries
			ct state established,related accept
			%s
			reject with tcp reset
		}
	}
	`, queries, nameServer.Addr(), connections))
	if err := l.bed.Do(cmd.Run); err != nil {
		l.b.Fatalf("nft: %v\n%.1000s", err, &output)
	}
}
