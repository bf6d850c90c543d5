package nettest

import (
	"crypto/tls"
	"strings"
)

// opening is what a client sends first, and the verdict that is reported on it, if any.
type opening struct {
	what    string
	port    uint16
	text    string
	verdict string
}

func (o opening) denied() bool { return strings.HasPrefix(o.verdict, "refused") }

const deniedByRule = "refused bad.a.test RULE test.yaml:9"

func tlsOpenings() []opening {
	good := helloWith(serverNames("x.a.test"))
	padded := func(size int) string {
		spare := size - len(inRecord(helloWith(serverNames("x.a.test"), paddingExtension(0))))
		return inRecord(helloWith(serverNames("x.a.test"), paddingExtension(spare)))
	}
	longest := strings.Repeat(strings.Repeat("x", 63)+".", 3) + strings.Repeat("y", 54) + ".a.test"
	return []opening{
		{"classic", tlsPort, inRecord(goHello("x.a.test", tls.X25519)), ""},
		{"post-quantum", tlsPort, inRecord(goHello("x.a.test", tls.X25519MLKEM768)), ""},
		{"one byte in each record", tlsPort, inRecords(good, 1), ""},
		{"upper case and a final dot", tlsPort, inRecord(helloWith(serverNames("X.A.Test."))), ""},
		{"longest name", tlsPort, inRecord(helloWith(serverNames(longest))), ""},
		{"early data", tlsPort, inRecord(good) + "\x17\x03\x03\x00\x01x", ""},
		{"at the cap", tlsPort, padded(maxOpening), ""},
		{"past the cap", tlsPort, padded(maxOpening + 1), unreadable("x.a.test")},
		{"another name on the address", tlsPort, inRecord(goHello("other.test", tls.X25519MLKEM768)), mismatched("other.test")},
		{"denied name at the end", tlsPort, inRecords(helloWith(paddingExtension(300), serverNames("bad.a.test")), 100), deniedByRule},
		{"no name", tlsPort, inRecord(helloWith(paddingExtension(4))), unreadable("")},
		{"empty name", tlsPort, inRecord(helloWith(serverNames(""))), unreadable("")},
		{"overlong name", tlsPort, inRecord(helloWith(serverNames("z." + longest[1:]))), unreadable("")},
		{"address", tlsPort, inRecord(helloWith(serverNames("192.0.2.10"))), unreadable("192.0.2.10")},
		{"zero byte in the name", tlsPort, inRecord(helloWith(serverNames("other.test\x00.a.test"))), unreadable("")},
		{"two extensions", tlsPort, inRecord(helloWith(serverNames("x.a.test"), serverNames("other.test"))), unreadable("x.a.test")},
		{"two names in one", tlsPort, inRecord(helloWith(serverNames("x.a.test", "other.test"))), unreadable("")},
		{"extension past the end", tlsPort, inRecord(helloWith(serverNames("x.a.test"), paddingExtension(4)[:6])), unreadable("x.a.test")},
		{"more in the record", tlsPort, inRecord(append(good, 1)), unreadable("x.a.test")},
		{"empty record", tlsPort, "\x16\x03\x01\x00\x00" + inRecord(good), unreadable("")},
		{"alert between records", tlsPort, inRecord(good[:9]) + "\x15\x03\x01\x00\x02\x01\x5a" + inRecord(good[9:]), unreadable("")},
		{"not TLS", tlsPort, getFrom("x.a.test"), unreadable("")},
	}
}

func httpOpenings() []opening {
	padded := func(size int) string {
		return getFrom("x.a.test", "Cookie: "+strings.Repeat("c", size-len(getFrom("x.a.test", "Cookie: "))))
	}
	return []opening{
		{"plain", httpPort, getFrom("x.a.test", "User-Agent: t\u00e9st", "Empty:", "X-Host: other.test"), ""},
		{"port, upper case and a final dot", httpPort, requestHead("GET /?a=b HTTP/1.0", "hOST:\tX.A.Test.:80 "), ""},
		{"body", httpPort, requestHead("POST /a HTTP/1.1", "Content-Length: 3", "Host: x.a.test") + "\x00\n\r", ""},
		{"asterisk", httpPort, requestHead("OPTIONS * HTTP/1.1", "Host: x.a.test"), ""},
		{"absolute form", httpPort, requestHead("GET HTTP://X.a.test:80/a HTTP/1.1", "Host: x.a.test."), ""},
		{"at the cap", httpPort, padded(maxOpening), ""},
		{"past the cap", httpPort, padded(maxOpening + 1), unreadable("x.a.test")},
		{"another name on the address", httpPort, getFrom("other.test"), mismatched("other.test")},
		{"denied name", httpPort, getFrom("BAD.a.test.:80"), deniedByRule},
		{"no name", httpPort, requestHead("GET / HTTP/1.0"), unreadable("")},
		{"empty name", httpPort, getFrom(""), unreadable("")},
		{"empty label", httpPort, getFrom("x..a.test"), unreadable("")},
		{"address", httpPort, getFrom("[2001:db8::10]"), unreadable("2001:db8::10")},
		{"two hosts", httpPort, getFrom("x.a.test", "host: x.a.test"), unreadable("x.a.test")},
		{"list of hosts", httpPort, getFrom("x.a.test other.test"), unreadable("x.a.test")},
		{"bad port", httpPort, getFrom("x.a.test:80@other.test"), unreadable("x.a.test")},
		{"target is another's", httpPort, requestHead("GET http://other.test/ HTTP/1.1", "Host: x.a.test"), mismatched("other.test")},
		{"host is another's", httpPort, requestHead("GET http://x.a.test/ HTTP/1.1", "Host: y.a.test"), unreadable("x.a.test")},
		{"host is shorter", httpPort, requestHead("GET http://x.a.test/ HTTP/1.1", "Host: x.a"), unreadable("x.a.test")},
		{"user in the target", httpPort, requestHead("GET http://x.a.test@other.test/ HTTP/1.1", "Host: x.a.test"), unreadable("")},
		{"folded line", httpPort, getFrom("x.a.test", " .other.test"), unreadable("x.a.test")},
		{"space before the colon", httpPort, getFrom("x.a.test", "Host : other.test"), unreadable("x.a.test")},
		{"bare LF", httpPort, getFrom("x.a.test", "A: b\nHost: other.test"), unreadable("x.a.test")},
		{"bare CR", httpPort, getFrom("x.a.test", "A: b\rHost: other.test"), unreadable("x.a.test")},
		{"blank line first", httpPort, "\r\n" + getFrom("x.a.test"), unreadable("")},
		{"HTTP/0.9", httpPort, requestHead("GET /", "Host: x.a.test"), unreadable("")},
		{"HTTP/2", httpPort, requestHead("PRI * HTTP/2.0"), unreadable("")},
		{"CONNECT", httpPort, connectTo("x.a.test:80"), unreadable("")},
	}
}

func proxyOpenings() []opening {
	const tunnel = "opened x.a.test RULE test.yaml:5"
	openings := []opening{
		{"name", proxyPort, connectTo("X.a.test.:443", "Host: x.a.test:443", "Content-Length: 0"), tunnel},
		{"no Host", proxyPort, requestHead("CONNECT x.a.test:443 HTTP/1.0"), tunnel},
		{"IPv4", proxyPort, connectTo("198.51.100.255:22"), "opened 198.51.100.255 RULE test.yaml:6"},
		{"no rule", proxyPort, connectTo("other.test:443"), "refused other.test NO_RULE default"},
		{"denied name", proxyPort, connectTo("bad.a.test:443"), deniedByRule},
		{"wrong port", proxyPort, connectTo("x.a.test:22"), "refused x.a.test WRONG_PORT default"},
		{"another address", proxyPort, connectTo("198.51.101.1:22"), "refused 198.51.101.1 NEVER_LOOKED_UP default"},
		{"another IPv6 address", proxyPort, connectTo("[2001:db8::5:a0]:22"), "refused 2001:db8::5:a0 NEVER_LOOKED_UP default"},
		{"private address", proxyPort, connectTo("10.9.9.9:22"), "refused 10.9.9.9 PRIVATE_ADDRESS default"},
		{"the proxy itself", proxyPort, connectTo("192.0.2.10:3128"), "refused 192.0.2.10 NO_RULE default"},
		{"no port", proxyPort, connectTo("x.a.test"), unreadable("x.a.test")},
		{"port only in Host", proxyPort, connectTo("x.a.test", "Host: x.a.test:443"), unreadable("x.a.test")},
		{"port wraps", proxyPort, connectTo("x.a.test:65979"), unreadable("")},
		{"Host is another's", proxyPort, connectTo("x.a.test:443", "Host: y.a.test:443"), unreadable("x.a.test")},
		{"Host has another port", proxyPort, connectTo("x.a.test:443", "Host: x.a.test:22"), unreadable("x.a.test")},
		{"body", proxyPort, connectTo("x.a.test:443", "Content-Length: 10"), unreadable("x.a.test")},
		{"chunked body", proxyPort, connectTo("x.a.test:443", "Transfer-Encoding: chunked"), unreadable("x.a.test")},
		{"GET", proxyPort, requestHead("GET http://x.a.test/ HTTP/1.1", "Host: x.a.test"), unreadable("")},
	}
	for _, text := range []string{"2001:db8:0:5::a0", "2001:0db8:0:5:0:0:0:00a0", "2001:db8::5:0:0:0:a0"} {
		openings = append(openings, opening{text, proxyPort, connectTo("[" + text + "]:22"), "opened " + text + " RULE test.yaml:7"})
	}
	for _, text := range []string{"198.51.100.010", "198.51.100.256", "198.51.25601", "198.51.100.0xa", "3325256705", "1.198.51.100.1"} {
		openings = append(openings, opening{text, proxyPort, connectTo(text + ":22"), unreadable(text)})
	}
	for _, text := range []string{"2001:db8::5::a0", "2001:db8:0:5:::a0", ":2001:db8:0:5::a0", "2001:db8:0:5::a0:", "2001:db8:0:5::000a0", "2001:db8:0:5:0:0:0::a0", "2001:db8:0:5"} {
		openings = append(openings, opening{text, proxyPort, connectTo("[" + text + "]:22"), unreadable(text)})
	}
	return openings
}
