package document

import (
	"encoding/json"
	"math"
	"reflect"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// schema is the part of JSON Schema that describes a Document.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     int                `json:"minimum,omitempty"`
	Maximum     int                `json:"maximum,omitempty"`
	OneOf       []*schema          `json:"oneOf,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	MinItems    int                `json:"minItems,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Additional  json.RawMessage    `json:"additionalProperties,omitempty"`
}

// Schema returns a JSON Schema of the keys and their types, for editors. It
// checks only the outline of globs and addresses, which Parse judges in full.
func Schema() ([]byte, error) {
	root := schemaOf(reflect.TypeFor[Document]())
	root.Dialect = "http://json-schema.org/draft-07/schema#"
	root.Description = "A Palisade sandbox policy."
	return json.MarshalIndent(root, "", "  ")
}

func schemaOf(t reflect.Type) *schema {
	switch v := reflect.New(t).Interface().(type) {
	case strictyaml.Placed:
		return schemaOf(v.At(0).Type())
	case *Flag:
		return &schema{Type: []string{"boolean", "string"}, Pattern: `^(true|false)$`}
	case strictyaml.Choice:
		return &schema{Enum: v.Choices()}
	case *Ports:
		return &schema{Type: []string{"string", "integer"}, Pattern: `^[0-9]+( *- *[0-9]+)?$`, Minimum: 1, Maximum: math.MaxUint16}
	case *Count:
		return &schema{Type: []string{"string", "integer"}, Pattern: `^[0-9_]+$`, Minimum: 1}
	case *Size:
		return &schema{Type: []string{"string", "integer"}, Pattern: strictyaml.SizePattern.String(), Minimum: 1}
	case *Name:
		return &schema{Type: []string{"string", "integer"}, Pattern: namePattern.String()}
	case *Path, *URLPath:
		return &schema{Type: []string{"string"}, Pattern: `^(/|\*\*(/|$))`}
	case *Host:
		return &schema{Type: []string{"string"}, Pattern: `^([A-Za-z0-9_-]+|\*\*?)(\.([A-Za-z0-9_-]+|\*\*?))*\.?$`}
	case *CIDR:
		return &schema{Type: []string{"string"}, Pattern: `^[0-9A-Fa-f:.]+(/[0-9]+)?$`}
	case *Duration:
		return &schema{Type: []string{"string"}, Pattern: `^([0-9.]+(ns|us|µs|ms|s|m|h))+$`}
	case *Label, *Text:
		return &schema{Type: []string{"string", "integer"}}
	case strictyaml.Scalar:
		return &schema{Type: []string{"string"}}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem())
	case reflect.Slice:
		return &schema{Type: []string{"array"}, Items: schemaOf(t.Elem())}
	case reflect.Map:
		return &schema{Type: []string{"object"}, Additional: json.RawMessage(`{"type":["string","number","boolean"]}`)}
	}
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Additional: json.RawMessage("false")}
	for _, f := range strictyaml.Fields(t) {
		property := schemaOf(t.FieldByIndex(f.Index).Type)
		property.Description = f.Doc
		if f.Filled {
			property.MinItems = 1
		}
		if f.Required {
			s.Required = append(s.Required, f.Key)
		}
		s.Properties[f.Key] = property
	}
	s.requireRuleKeys(t)
	return s
}

// requireRuleKeys adds what the Check methods ask of a network rule.
func (s *schema) requireRuleKeys(t reflect.Type) {
	switch {
	case s.Properties["host"] != nil:
		s.OneOf = []*schema{{Required: []string{"host"}}, {Required: []string{"cidr"}}}
	case s.Properties["cidr"] != nil:
		s.Required = append(s.Required, "cidr")
	}
	if t == reflect.TypeFor[EgressGrant]() || t == reflect.TypeFor[IngressGrant]() {
		s.AnyOf = []*schema{
			{Required: []string{"ports"}},
			{Required: []string{"protocol"}, Properties: map[string]*schema{"protocol": {Enum: []string{"icmp"}}}},
		}
	}
}
