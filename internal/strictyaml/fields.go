package strictyaml

import "reflect"

// Field is a key of a mapping, as its struct declares it.
type Field struct {
	Key, Doc                      string
	Required, Filled, Unsupported bool
	Index                         []int
}

// Fields lists the keys of a struct, those of embedded structs included.
func Fields(t reflect.Type) []Field {
	var fields []Field
	for _, f := range reflect.VisibleFields(t) {
		if key, ok := f.Tag.Lookup("key"); ok {
			is := f.Tag.Get("is")
			fields = append(fields, Field{key, f.Tag.Get("doc"), is == "required", is == "filled", is == "unsupported", f.Index})
		}
	}
	return fields
}

// Item is a value with the line that it starts on.
type Item[T any] struct {
	Value T
	Line  int
}

// Placed is any Item.
type Placed interface {
	// At sets the line and returns the place of the value.
	At(line int) reflect.Value
}

// At implements Placed.
func (i *Item[T]) At(line int) reflect.Value {
	i.Line = line
	return reflect.ValueOf(&i.Value).Elem()
}
