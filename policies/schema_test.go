package policies

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

const schemaFile = "../schema/policy.schema.json"

// schemaValidator checks YAML against the published schema, as an editor does.
func schemaValidator(t *testing.T) func(data []byte) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	return func(data []byte) error {
		converted, err := yaml.YAMLToJSON(data)
		if err != nil {
			t.Fatal(err)
		}
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(converted))
		if err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
}

func TestPublishedSchemaIsCurrent(t *testing.T) {
	want, err := Schema()
	got, errRead := os.ReadFile(schemaFile)
	if err != nil || errRead != nil || string(got) != string(want)+"\n" {
		t.Errorf("%s is stale (%v, %v); run go generate ./policies", schemaFile, err, errRead)
	}
}

func TestSchemaAcceptsShippedPolicies(t *testing.T) {
	validate := schemaValidator(t)
	for _, pattern := range []string{"testdata/every-key.yaml", "profiles/*.yaml", "../examples/*.yaml"} {
		files, err := filepath.Glob(pattern)
		if err != nil || len(files) == 0 {
			t.Fatalf("no file matches %s: %v", pattern, err)
		}
		for _, file := range files {
			data, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			if err := validate(data); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	validate := schemaValidator(t)
	grant := func(rule string) string { return "egress: {allow: [{" + rule + "}]}" }
	for text, valid := range map[string]bool{
		grant("host: A_b.Example.COM., ports: ['443', 1-2], private: 'true'"): true,
		grant("cidr: '2001:db8::/32', protocol: icmp"):                        true,
		"egress: {deny: [{host: '**'}]}":                                      true,
		"limits: {processes: '512', duration: 1h30m, egressBytes: 4096}":      true,
		"flies: {deny: [/a]}":                                                 false,
		"files: {readonly: [/a]}":                                             false,
		"files: {deny: /a}":                                                   false,
		"files: {deny: null}":                                                 false,
		"files: {deny: [secrets/**]}":                                         false,
		"mode: enforced":                                                      false,
		"name: ../a":                                                          false,
		"syscalls: {deny: [openat]}":                                          false,
		grant("host: a.test"):                                                 false,
		grant("ports: [1]"):                                                   false,
		grant("host: a.test, cidr: 10.0.0.0/8, ports: [1]"):                   false,
		grant("host: 'https://a.test', ports: [1]"):                           false,
		grant("cidr: example.com, ports: [1]"):                                false,
		grant("host: a.test, ports: []"):                                      false,
		grant("host: a.test, ports: [65536]"):                                 false,
		grant("host: a.test, ports: [https]"):                                 false,
		grant("host: a.test, ports: [1], private: maybe"):                     false,
		"ingress: {allow: [{ports: [1]}]}":                                    false,
		"credentials: [{name: a, url: 'https://a.test', header: h}]":          false,
		"limits: {duration: 30}":                                              false,
		"limits: {egressBytes: 1G}":                                           false,
		"limits: {processes: 0}":                                              false,
	} {
		data := []byte("apiVersion: palisade/v1\n" + text + "\n")
		_, _, errParse := document.Parse("p.yaml", data)
		if err := validate(data); (err == nil) != valid || (errParse == nil) != valid {
			t.Errorf("%s: the schema says %v, and the parser %v", text, err, errParse)
		}
	}
	if validate([]byte("name: a")) == nil {
		t.Error("the schema doesn't require apiVersion")
	}
}
