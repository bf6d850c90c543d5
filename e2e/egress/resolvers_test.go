package egress

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

// resolvers builds a program for each of three resolvers. Given a name, it fetches / from port 8080 of every address.
func resolvers(t *testing.T, workspace string) []client {
	source, err := filepath.Abs("testdata/fetch.c")
	harness.Must(t, err)
	prepare(t, workspace, `
		gcc -Wall -Werror -o glibc "$1"
		musl-gcc -Wall -Werror -static -o musl "$1"
		cp "$2" go`, source, lab.Binary(t, "goclient"))
	return []client{
		searching("glibc", "198.51.100.211"), searching("musl", "198.51.100.212"), searching("go", "198.51.100.213"),
		// musl asks again over TCP only from version 1.2.4.
		largeAnswer("glibc", "many.test", 1), largeAnswer("go", "more.test", 101),
		{
			name: "post-quantum", script: "go -tls quantum.pkg.test quantum.pkg.test", prints: "X25519MLKEM768\nhello from quantum.pkg.test\n",
			served: []string{"quantum.pkg.test/ at 198.51.100.205:443"},
			events: []event{{code: "connection.opened", name: "quantum.pkg.test", rule: "**.pkg.test"}},
		}, {
			name: "post-quantum-denied", script: "go -tls denied.test quantum.pkg.test", prints: "reset\n", code: 1, unseen: []string{"denied.test"},
			events: []event{{code: "connection.denied", name: "denied.test", reason: "name_mismatch", to: "198.51.100.205:443"}},
		},
	}
}

// searching resolves a short and a full name as in a Kubernetes pod. Each is a
// chain of two CNAMEs that no rule covers, and is found after a denied suffix.
func searching(program, address string) client {
	name := program + ".svc.test"
	return client{
		name: program + "-search",
		// A process sandbox's resolv.conf is read-only, so the script has mounts of its own.
		script: fmt.Sprintf(`
			{ cat /etc/resolv.conf; echo search team.cluster.test svc.test; echo options ndots:5; } > pod.conf
			unshare --user --mount --keep-caps sh -ec 'busybox mount --bind pod.conf /etc/resolv.conf; %s %[1]s; %[1]s %s'`, program, name),
		prints: fmt.Sprintf("hello from %s\nhello from %s\n", program, name),
		asked:  []string{name},
		served: []string{program + "/ at " + address + ":8080", name + "/ at " + address + ":8080"},
		unseen: []string{program + ".team.cluster.test", name + "."},
		events: []event{
			{code: "dns.denied", name: program + ".team.cluster.test", reason: "no_rule"},
			{code: "dns.denied", name: name + ".team.cluster.test", reason: "no_rule"},
			{code: "dns.denied", name: name + ".svc.test", reason: "no_rule"},
			{code: "dns.allowed", name: name, rule: "*.svc.test"},
			{code: "connection.opened", name: name, to: address + ":8080", rule: "*.svc.test"},
		},
	}
}

func largeAnswer(program, name string, firstHost int) client {
	c := client{
		name: program + "-large-answer", script: fmt.Sprintf("%s %s | grep -c hello", program, name),
		prints: fmt.Sprintln(manyAddresses), asked: []string{name},
		events: []event{{code: "dns.allowed", name: name, rule: name}},
	}
	for i := range manyAddresses {
		address := fmt.Sprintf("198.51.100.%d:8080", firstHost+i)
		c.served = append(c.served, name+"/ at "+address)
		if i == 0 || i == manyAddresses-1 {
			c.events = append(c.events, event{code: "connection.opened", name: name, to: address, rule: name})
		}
	}
	return c
}
