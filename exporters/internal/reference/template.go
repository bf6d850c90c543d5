package main

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// mapping is a field of an index.
type mapping struct {
	Type        string              `json:"type,omitempty"`
	Format      string              `json:"format,omitempty"`
	Path        string              `json:"path,omitempty"`
	IgnoreAbove int                 `json:"ignore_above,omitempty"`
	Fields      map[string]*mapping `json:"fields,omitempty"`
	Properties  map[string]*mapping `json:"properties,omitempty"`
	Dynamic     *bool               `json:"dynamic,omitempty"`
}

// maxKeyword is in characters. Lucene refuses a whole document that has a term of over 32,766 bytes.
const maxKeyword = 8191

// searched are the fields whose words can be searched for, however long they are.
var searched = []string{"cmd_line", "message"}

// indexTemplate fails if a field has two types, which no index can hold.
func indexTemplate(o observed) ([]byte, error) {
	root := &mapping{Dynamic: new(false), Properties: map[string]*mapping{"@timestamp": {Type: "alias", Path: "time"}}}
	for field, types := range o.types {
		m := root
		for name := range strings.SplitSeq(strings.ReplaceAll(field, "[]", ""), ".") {
			if m.Properties == nil {
				m.Properties = map[string]*mapping{}
			}
			if m.Properties[name] == nil {
				m.Properties[name] = new(mapping)
			}
			if m = m.Properties[name]; m.Type != "" {
				return nil, fmt.Errorf("%s has more than one shape", field)
			}
		}
		switch last := strings.TrimPrefix(path.Ext("."+field), "."); {
		case len(types) > 1 || m.Properties != nil:
			return nil, fmt.Errorf("%s has more than one type", field)
		case field == "time":
			*m = mapping{Type: "date", Format: "epoch_millis"}
		case last == "ip":
			m.Type = "ip"
		case types["integer"]:
			m.Type = "long"
		case types["boolean"]:
			m.Type = "boolean"
		default:
			if *m = (mapping{Type: "keyword", IgnoreAbove: maxKeyword}); slices.Contains(searched, last) {
				m.Fields = map[string]*mapping{"text": {Type: "text"}}
			}
		}
	}
	var template struct {
		Patterns []string `json:"index_patterns"`
		Priority int      `json:"priority"`
		Template struct {
			Mappings *mapping `json:"mappings"`
		} `json:"template"`
	}
	template.Patterns, template.Priority, template.Template.Mappings = []string{"palisade-*"}, 200, root
	text, err := json.MarshalIndent(template, "", " ")
	return append(text, '\n'), err
}
