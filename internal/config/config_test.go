package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
)

func TestEveryKey(t *testing.T) {
	got, err := Load("testdata/agent.yaml")
	want := Config{
		DNS:         []netip.Addr{netip.MustParseAddr("10.96.0.10"), netip.MustParseAddr("2001:db8::53")},
		SocketGroup: "orchestrator", Pins: "/sys/fs/bpf/palisade", Spool: Spool{MaxBytes: 4 << 30, Keep: 72 * time.Hour},
		Discover: []string{"firecracker", "qemu"}, DefaultPolicy: "baseline", VMMPaths: []string{"/srv/snapshots"},
		DeviceDelegates: []string{"/usr/sbin/libvirtd"}, Silence: 20 * time.Second, GuestWait: time.Minute,
		Metrics: "127.0.0.1:9464", Heartbeat: 30 * time.Second,
		Redact: Redact{NoBuiltin: true, Patterns: map[string]*regexp.Regexp{"corp": regexp.MustCompile("ck_[0-9a-f]{32}")}},
		Sinks: []Sink{
			{Type: "file", Name: "file", Path: "/var/log/palisade/events.jsonl", MaxBytes: 1 << 30, MaxFiles: 3},
			{Type: "splunk", Name: "splunk", URL: "https://hec.example:8088", TokenFile: "/etc/palisade/hec", Index: "main", Events: []string{"finding", "denied", "exec"}},
			{
				Type: "kafka", Name: "bus", Brokers: []string{"kafka.example:9093"}, Topic: "events", SASL: "scram-sha-256", Username: "u", PasswordFile: "/p",
				TLS: &TLS{CAFile: "/ca", CertFile: "/c", KeyFile: "/k", ServerName: "n"}, MaxEventBytes: 64 << 10, BatchBytes: 128 << 10, BatchWait: 5 * time.Second,
			},
			{Type: "syslog", Name: "syslog", Address: "[2001:db8::1]:6514"},
		},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestDefaults(t *testing.T) {
	for _, text := range []string{"", "# nothing yet\n", "---\n", "{}", "spool: {}"} {
		if got, err := parse("c.yaml", []byte(text)); err != nil || !reflect.DeepEqual(got, Config{}) {
			t.Errorf("%q gives %+v and %v", text, got, err)
		}
	}
	if got, err := Load(""); err != nil || !reflect.DeepEqual(got, Config{}) {
		t.Errorf("no file gives %+v and %v", got, err)
	}
}

func TestOtherSpellings(t *testing.T) {
	got, err := parse("c.json", []byte("\uFEFF{\"dns\": [\"::ffff:192.0.2.53\", \"192.0.2.53\"],\r\n \"socketGroup\": 994, \"pins\": \"/a/b/\"}"))
	if want := (Config{DNS: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, SocketGroup: "994", Pins: "/a/b"}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestRefusals(t *testing.T) {
	cases := map[string]string{
		"\nsocketgroup: a":              `c.yaml:2: the configuration has the unknown key "socketgroup"; did you mean "socketGroup"?`,
		"apiVersion: palisade/v1":       "use one of dns, socketGroup, pins, spool",
		"spool:\n  maxbyte: 1GiB":       `c.yaml:2: spool has the unknown key "maxbyte"; did you mean "maxBytes"?`,
		"spool: {maxBytes: 4}":          "write it with a unit",
		"spool: {maxBytes: 0}":          "isn't a size above 0",
		"spool: {keep: 72}":             "isn't a time above 0",
		"spool:":                        "spool has no value",
		"pins: a\n":                     "isn't the absolute path",
		"discover: [firecraker]":        `did you mean "firecracker"?`,
		"discover: qemu":                "discover must be a list",
		"defaultPolicy: ./a.yaml":       "isn't a policy's name",
		"vmmPaths: [/srv/**]":           "isn't the absolute path of one file or directory",
		"metrics: 9464":                 "write it like 127.0.0.1:9464",
		"heartbeat: 1ms":                "less than 1s",
		"redact: {builtin: no}":         "true, false",
		"redact: {patterns: {a: '('}}":  "isn't a regular expression",
		"redact: {patterns: {a: 'b*'}}": "matches where there is nothing",
		"silence: 1s":                   "is less than 5s",
		"pins: /":                       "isn't the absolute path",
		"pins: /a\npins: /b":            `c.yaml:2: the configuration has the key "pins" twice`,
		"socketGroup: a, b":             "isn't a group",
		"dns: 192.0.2.53":               "dns must be a list",
		"dns: []":                       "remove the key to use the host's",
		"dns:\n- 192.0.2.1\n- dns.test": `c.yaml:3: dns: "dns.test" isn't an IPv4 or IPv6 address`,
		"dns: ['192.0.2.1:53']":         "with no port",
		"dns: [127.0.0.53]":             "can't be reached from a sandbox",
		"dns: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4]": "more than the 3 resolvers",
		"pins: /a\n---\npins: /b":                           "c.yaml:3: a second YAML document",
	}
	for _, value := range []string{"", " a", " []", " {a: [b]}"} {
		cases["\nsecretsDir:"+value] = `c.yaml:2: the configuration has the key "secretsDir", which this build doesn't support`
	}
	for text, want := range map[string]string{
		"{type: splnk}":                                             `did you mean "splunk"?`,
		"{path: /a}":                                                "needs the key type",
		"{type: splunk, url: 'https://a.test'}":                     "c.yaml:2: sinks has a splunk sink without tokenFile",
		"{type: file, path: /a, topic: b}":                          "with topic, which that type doesn't take",
		"{type: file, path: /a, events: []}":                        "an empty list of events",
		"{type: file, path: /a, events: [findings]}":                `did you mean "finding"?`,
		"{type: file, path: /a, maxEventBytes: 100}":                "from 4KiB to 4MiB",
		"{type: file, path: /a, name: ../b}":                        "isn't a name",
		"{type: file, path: /a}\n- {type: file, path: /b}":          "two named file",
		"{type: file, path: /a}\n- {type: file, path: /a, name: b}": "two that write /a",
		"{type: otlp, url: a.test}":                                 "isn't a URL",
		"{type: otlp, url: 'https://u@a.test'}":                     "has a login",
		"{type: otlp, url: 'http://a.test', tls: {}}":               "use https",
		"{type: otlp, url: 'http://a.test', username: u}":           "half of a login",
		"{type: syslog, address: a.test}":                           "isn't a host and a port",
		"{type: syslog, address: 'a:1', tls: {certFile: /c}}":       "half of a client certificate",
		"{type: kafka, brokers: ['a:1'], topic: 'a{date}'}":         "only an elasticsearch index",
	} {
		cases["sinks:\n- "+text] = want
	}
	for text, want := range cases {
		if _, err := parse("c.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
	dir := t.TempDir()
	for path, want := range map[string]string{filepath.Join(dir, "none.yaml"): "none.yaml: no such file", dir: "is a directory", "/dev/zero": "larger than the limit"} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", path, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	sample, err := os.ReadFile("testdata/agent.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	placed := regexp.MustCompile(`^c\.yaml:[1-9][0-9]*: \S`)
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parse("c.yaml", data)
		if err == nil {
			if len(c.DNS) > maxResolvers || c.Spool.MaxBytes < 0 || c.Spool.Keep < 0 || c.Pins != "" && !filepath.IsAbs(c.Pins) {
				t.Errorf("%q gives %+v", data, c)
			}
			return
		}
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if !placed.MatchString(line) || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("%q gives the message %q", data, line)
			}
		}
	})
}
