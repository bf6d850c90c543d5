package document

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const head = "apiVersion: palisade/v1\n"

func everyKey(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("../../testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) *Document {
	t.Helper()
	doc, _, err := Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestValues(t *testing.T) {
	doc := mustParse(t, everyKey(t))
	if want := (Limits{Duration(30 * time.Minute), 1 << 30, 512, 200, 500, 10, 2_000_000}); doc.Limits != want {
		t.Errorf("limits are %+v, want %+v", doc.Limits, want)
	}
	rule := doc.Egress.Allow[2]
	if rule.Line != 28 || rule.Value.CIDR.String() != "192.0.2.0/24" || !slices.Equal(rule.Value.Ports, []Ports{{5432, 5432}, {8000, 8100}}) {
		t.Errorf("the third egress rule is %+v", rule)
	}
	if doc.Exec.Kill == nil || doc.Match["tier"] != "2" || doc.Egress.Allow[1].Value.Private != "true" {
		t.Errorf("an empty list, a number as text or a flag is lost in %+v", doc)
	}
	for text, want := range map[string]Size{"7": 7, "2kB": 2000, "1.5 MiB": 3 << 19, "3GB": 3e9, "1TiB": 1 << 40} {
		if got := mustParse(t, head+"limits: {egressBytes: "+text+"}").Limits.EgressBytes; got != want {
			t.Errorf("%s is %d bytes, want %d", text, got, want)
		}
	}
}

func TestSchemaHasExactlyTheKeysOfTheSample(t *testing.T) {
	data, err := Schema()
	var root schema
	if err != nil || json.Unmarshal(data, &root) != nil {
		t.Fatalf("no schema: %v", err)
	}
	var inSchema, inSample []string
	var walk func(prefix string, s *schema)
	walk = func(prefix string, s *schema) {
		if s.Items != nil {
			s = s.Items
		}
		for key, property := range s.Properties {
			inSchema = append(inSchema, prefix+key)
			walk(prefix+key+".", property)
		}
	}
	walk("", &root)
	_, keys, _ := Parse("p.yaml", []byte(everyKey(t)))
	for _, key := range keys {
		inSample = append(inSample, key.Path)
	}
	slices.Sort(inSchema)
	slices.Sort(inSample)
	if !slices.Equal(inSchema, inSample) {
		t.Errorf("the schema has\n%v\nand the sample\n%v", inSchema, inSample)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestMeaningDoesNotDependOnTheEditor(t *testing.T) {
	text := everyKey(t)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	want := mustParse(t, text)
	for name, variant := range map[string]string{
		"UTF-8 mark":       "\uFEFF" + text,
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE":         inUTF16(binary.LittleEndian, "\uFEFF"+crlf),
		"UTF-16BE":         inUTF16(binary.BigEndian, "\uFEFF"+text),
		"UTF-16, no mark":  inUTF16(binary.LittleEndian, text),
		"no final newline": strings.TrimSpace(text),
		"trailing spaces":  strings.ReplaceAll(text, "\n", "  \n"),
		"trailing tabs":    strings.ReplaceAll(text, "\n", "\t\n"),
		"comments":         strings.ReplaceAll(text, "\n", " # a: [note\n"),
		"document end":     text + "...\n---\n",
		"quoted scalars":   strings.NewReplacer("[443]", `["443"]`, "512", "'512'", "true", `"true"`).Replace(text),
		"unquoted colons":  strings.NewReplacer(`"2001:db8::/32"`, "2001:db8::/32", `"10.1.0.2:3128"`, "10.1.0.2:3128").Replace(text),
		"tab after a key":  strings.ReplaceAll(text, "mode: ", "mode:\t"),
		"leading zero":     strings.ReplaceAll(text, "[443]", "[0443]"),
		"letter case":      strings.NewReplacer("upload.example.com", "Upload.EXAMPLE.com.", "tcp", "TCP", "10de", "10DE", "POST", "post").Replace(text),
		"aliases":          strings.NewReplacer("[3000], protocol: tcp}]\n  deny", "&web [3000], protocol: tcp}]\n  deny", "1.0/24, ports: [3000]", "1.0/24, ports: *web").Replace(text),
	} {
		if got, _, err := Parse("p.yaml", []byte(variant)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the policy differs: %v", name, err)
		}
	}
	for _, variant := range []string{"---\n" + head, "%YAML 1.2\n---\n" + head, "# note\n---\n# note\n" + head, `{"apiVersion": "palisade\/v1"}`} {
		mustParse(t, variant)
	}
}

func TestSlips(t *testing.T) {
	grant := func(rule string) string { return "egress:\n  allow:\n    - {" + rule + "}" }
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"flies: {deny: [/a]}", 2, `unknown key "flies"; did you mean "files"?`},
		{"files:\n  readonly: [/a]", 3, `did you mean "readOnly"?`},
		{"files:\n  allow: [/a]", 3, "use one of mode, read, write"},
		{"files:\n  deny: [/a]\n  'deny': [/b]", 4, `"deny" twice, first on line 3`},
		{"files: {deny: [/a], deny: []}", 2, "twice"},
		{"match: {a: b, a: c}", 2, "twice"},
		{"files:\n  deny:\n  read: [/a]", 3, "files.deny has no value"},
		{"files:\n  deny:\n    # - /a\n", 3, "files.deny has no value"},
		{"files:\nexec: {deny: [/a]}", 2, "files has no value"},
		{"files: {}", 2, "restricts nothing"},
		{"files: {deny: ['']}", 2, "empty value"},
		{"files: {deny: [~]}", 2, "YAML reads ~ as nothing"},
		{"files:\n  deny:\n    -\n    - /a", 4, "has no value"},
		{"files: {deny: /a}", 2, "must be a list"},
		{"files: [/a]", 2, "must be a mapping"},
		{"files: {deny: [[/a]]}", 2, "single value"},
		{"files:\n  deny:\n    - /a\n      - /b", 5, "list item of its own"},
		{"files:\n  deny:\n    - /a\n    - secrets/**", 5, `"**/secrets/**"`},
		{"files:\n  deny:\n    - **/*.pem", 4, "in quotes"},
		{"files:\n  deny: [*.pem]", 3, "in quotes"},
		{"files:\n  deny:\n    - !/a", 4, "negation"},
		{"files:\n\tdeny: [/a]", 3, "not tabs"},
		{"files:\n  deny:\n    - /a\t/b", 4, "a tab inside"},
		{"files: {deny: [/a\t/b]}", 2, "a tab inside"},
		{"name:\u00a0a\nmode: audit", 2, "line 2 has a no-break space"},
		{"files: {deny: [/a}", 2, "invalid YAML"},
		{"files: &f {deny: [/a]}\nexec:\n  <<: *f", 4, "extends"},
		{"files: {deny: &a [*a]}", 2, "no anchor before it"},
		{"name: a\n---\nfiles: {deny: [/a]}", 4, "second YAML document"},
		{"name: a\n...\nfiles: {deny: [/a]}", 4, "second YAML document"},
		{"# caf\xe9", 2, "save the file as UTF-8"},
		{"# note\u2028files: {deny: [/a]}", 2, "U+2028"},
		{"name: ../a", 2, "isn't a name"},
		{"mode: enforced", 2, `did you mean "enforce"?`},
		{"syscalls: {deny: [ptrce]}", 2, `did you mean "ptrace"?`},
		{"syscalls: {deny: [openat]}", 2, "not single calls"},
		{"trace: {syscalls: [opnat]}", 2, `did you mean "openat"?`},
		{grant("cidr: 10.0.0.5/8, ports: [1]"), 4, "10.0.0.0/8 for the range, or 10.0.0.5/32"},
		{grant("cidr: '::ffff:10.0.0.0/104', ports: [1]"), 4, "IPv4-mapped"},
		{grant("cidr: example.com, ports: [1]"), 4, "isn't a range"},
		{grant("cidr: 10.0.0.0/8"), 4, "needs ports"},
		{grant("cidr: 10.0.0.0/8, ports: []"), 4, "never matches"},
		{grant("cidr: 10.0.0.0/8, ports: [0]"), 4, "1 to 65535"},
		{grant("cidr: 10.0.0.0/8, ports: [65536]"), 4, "1 to 65535"},
		{grant("cidr: 10.0.0.0/8, ports: [80 443]"), 4, "1 to 65535"},
		{grant("cidr: 10.0.0.0/8, ports: [90-80]"), 4, "write 80-90"},
		{grant("cidr: 10.0.0.0/8, ports: [1], protocol: icmp"), 4, "icmp has no ports"},
		{grant("ports: [1]"), 4, "needs a host or a cidr"},
		{grant("host: a.test, cidr: 10.0.0.0/8, ports: [1]"), 4, "both"},
		{grant("host: 10.0.0.1, ports: [1]"), 4, "under cidr"},
		{grant("host: '10.0.*.*', ports: [1]"), 4, "under cidr"},
		{grant("host: 'https://a.test', ports: [1]"), 4, "keep only the name"},
		{grant("host: .a.test, ports: [1]"), 4, `"**.a.test"`},
		{grant("host: 'a*.test', ports: [1]"), 4, "whole labels"},
		{grant("host: bücher.test, ports: [1]"), 4, "xn--"},
		{grant("host: a..test, ports: [1]"), 4, "isn't a host name"},
		{grant("host: a.test, ports: [1], protocol: udp, inspect: tls"), 4, "only tcp"},
		{grant("host: a.test, ports: [1], private: yes"), 4, "false, true"},
		{"egress: {deny: [{host: a.test, private: true}]}", 2, `unknown key "private"`},
		{"egress: {proxies: [proxy.test]}", 2, "address and port"},
		{"ingress: {allow: [{ports: [1]}]}", 2, "needs a cidr"},
		{"credentials: [{name: a, url: 'https://a.test', header: h}]", 2, "needs the key secret"},
		{"credentials: [{name: a, url: a.test, header: h, secret: s}]", 2, "isn't an HTTP URL"},
		{"credentials: [{name: a, url: 'https://a.test', header: h, secret: /etc/shadow}]", 2, "isn't a name"},
		{"devices: {vfio: [0000:41:00.0]}", 2, "in quotes"},
		{"devices: {vfio: [gpu]}", 2, "isn't a PCI device"},
		{"limits: {duration: 30}", 2, "30m"},
		{"limits: {egressBytes: 1G}", 2, "1GiB"},
		{"limits: {processes: 0}", 2, "above 0"},
	} {
		_, _, err := Parse("p.yaml", []byte(head+c.text+"\n"))
		if err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("p.yaml:%d: ", c.line)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, want line %d and %q", c.text, err, c.line, c.want)
		}
	}
	for text, want := range map[string]string{"": "has no policy", "# note\n": "has no policy", "name: a": "with the value palisade/v1", "apiVersion: palisade/v2": `"palisade/v1"`} {
		if _, _, err := Parse("p.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

// Events name a rule by its line, whatever surrounds it.
func TestRulesKnowTheirLines(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	for range 1000 {
		text := pick("", "\n\n", "---\n", "# é\n") + head + "files:\n  deny:"
		before, after, end := pick("  - ", "    - "), "", pick("", "exec: {allow: []}\n", "  kill: []")
		if r.IntN(3) == 0 {
			text, before, after, end = text+" [", "    ", ",", "    ]\n"+end
		}
		text += "\n"
		for range 1 + r.IntN(4) {
			text += before + fmt.Sprintf(pick("/%d", `"/%d"`, "'/%d'"), strings.Count(text, "\n")+1) + after +
				pick("", " ", "\t", " # note") + "\n" + pick("", "", "\n", "\n  \n", "# note\n", "\n      # note\n\n")
		}
		for _, rule := range mustParse(t, text+end).Files.Deny {
			if string(rule.Value) != fmt.Sprint("/", rule.Line) {
				t.Fatalf("%q is placed on line %d of %q", rule.Value, rule.Line, text+end)
			}
		}
	}
}

func TestEverySlipOfAFileIsReportedAtOnce(t *testing.T) {
	for slips, want := range map[int]int{3: 3, 100: 20} {
		_, _, err := Parse("p.yaml", []byte(head+"files:\n  deny:\n"+strings.Repeat("    - a\n", slips)))
		if got := strings.Count(fmt.Sprint(err), "is relative"); got != want {
			t.Errorf("%d slips give %d messages, want %d", slips, got, want)
		}
	}
}

func TestLimits(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"size":          {strings.Repeat("#", MaxBytes), "limit of 4 MiB"},
		"punctuation":   {strings.Repeat("]", 1<<20), "punctuation marks"},
		"anchors":       {"name: " + strings.Repeat("&a ", 2000), "1000 anchors"},
		"bare keys":     {"match: {" + strings.Repeat("a,", 1000) + "}", "no value"},
		"chained keys":  {"extends: [" + strings.Repeat("a: ", 1000), "missing comma"},
		"blanks":        {`name: "` + strings.Repeat("\t", 1<<20), "blanks"},
		"merge keys":    {strings.Repeat("<", 1<<20), "has << more often"},
		"flow nesting":  {"files: " + strings.Repeat("[", 100_000), "nest deeper"},
		"block nesting": {"files:\n" + strings.Repeat("- ", 100_000), "nest deeper"},
		"long key":      {strings.Repeat("k", 1000) + ": [a]", "a key is longer"},
		"long value":    {"name: " + strings.Repeat("k", 10_000), "a value is longer"},
		"many keys":     {strings.Repeat("a: b\n", 100_000), "256 keys"},
		"many gaps":     {"extends:\n" + strings.Repeat("-\n", 100_000), "no value"},
		"aliases": {"egress:\n  allow:\n    - &r {host: a, ports: [" + strings.Repeat("1,", 1000) + "1]}\n" + strings.Repeat("    - *r\n", 1000),
			"aliases that expand"},
		"long aliases": {"extends: [&a " + strings.Repeat("a", 8000) + strings.Repeat(", *a", 2000) + "]", "aliases that expand"},
	} {
		if _, _, err := Parse("p.yaml", []byte(head+c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %.200v, want %q", name, err, c.want)
		} else if name != "size" && !regexp.MustCompile(`^p\.yaml:\d+: `).MatchString(err.Error()) {
			t.Errorf("%s gives %.200v, which has no line", name, err)
		}
	}
}
