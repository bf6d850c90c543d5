package document

import (
	"encoding/json"
	"reflect"
)

// schema is the part of JSON Schema that describes a Document.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	MinItems    int                `json:"minItems,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Additional  json.RawMessage    `json:"additionalProperties,omitempty"`
}

// Schema returns a JSON Schema of the keys and their types, for editors. It
// doesn't judge globs and addresses, as Parse does.
func Schema() ([]byte, error) {
	root := schemaOf(reflect.TypeFor[Document]())
	root.Dialect = "http://json-schema.org/draft-07/schema#"
	root.Description = "A Palisade sandbox policy."
	return json.MarshalIndent(root, "", "  ")
}

func schemaOf(t reflect.Type) *schema {
	switch v := reflect.New(t).Interface().(type) {
	case item:
		return schemaOf(v.at(0).Type())
	case *Flag:
		return &schema{Type: []string{"boolean", "string"}}
	case choice:
		return &schema{Enum: v.Choices()}
	case *Ports, *Count, *Size, *Name, *Label, *Text:
		return &schema{Type: []string{"string", "integer"}}
	case scalar:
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
	for _, f := range fieldsOf(t) {
		property := schemaOf(t.FieldByIndex(f.index).Type)
		property.Description = f.doc
		if f.filled {
			property.MinItems = 1
		}
		if f.required {
			s.Required = append(s.Required, f.key)
		}
		s.Properties[f.key] = property
	}
	return s
}
