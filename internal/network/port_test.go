package network

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

var portTexts = map[string]string{
	"8080:80": "8080:80", "8080:80/tcp": "8080:80", "53:5353/udp": "53:5353/udp", "127.0.0.1:1:65535": "127.0.0.1:1:65535",
	"[2001:db8::1]:80:80/udp": "[2001:db8::1]:80:80/udp", "[::ffff:192.0.2.1]:80:80": "192.0.2.1:80:80",

	"": "", "80": "", ":80": "", "80:": "", "0:80": "", "80:0": "", "65536:80": "", "80:80/": "", "80:80/sctp": "", "+80:80": "",
	":80:80": "", "a.test:80:80": "", "2001:db8::1:80:80": "", "[fe80::1]:80:80": "", "224.0.0.1:80:80": "", "127.0.0.1:53:53/udp": "",
}

func TestParsePort(t *testing.T) {
	for text, want := range portTexts {
		if port, err := ParsePort(text); (err != nil) != (want == "") || err == nil && port.String() != want {
			t.Errorf("%q: got %s, %v; want %q", text, port, err, want)
		}
	}
}

func FuzzParsePort(f *testing.F) {
	for text := range portTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if port, err := ParsePort(text); err == nil {
			if again, err := ParsePort(port.String()); err != nil || again != port {
				t.Errorf("%q is %s, which is read as %s, %v", text, port, again, err)
			}
		}
	})
}

func TestUpstreamResolvers(t *testing.T) {
	write := func(text string) string {
		name := filepath.Join(t.TempDir(), "resolv.conf")
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	stubs := []string{filepath.Join(t.TempDir(), "absent"), write("nameserver ::1\n"), write("nameserver 192.0.2.1\nnameserver 2001:db8::1\n")}
	for text, want := range map[string]string{
		"": "[]",
		"#nameserver 192.0.2.8\nnameserver\nnameserver x\nnameserver\t192.0.2.9 # ours": "[192.0.2.9]",
		"nameserver 127.0.0.53\noptions edns0\n":                                        "[192.0.2.1 2001:db8::1]",
		"nameserver 192.0.2.9\nnameserver ::1\nnameserver 192.0.2.1\n":                  "[192.0.2.9 192.0.2.1 2001:db8::1]",
	} {
		if got := fmt.Sprint(upstreamResolvers(write(text), stubs)); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
