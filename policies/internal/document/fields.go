package document

import "reflect"

// field is a key of a mapping, as its struct declares it.
type field struct {
	key, doc         string
	required, filled bool
	index            []int
}

// fieldsOf lists the keys of a struct, those of embedded structs included.
func fieldsOf(t reflect.Type) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if key, ok := f.Tag.Lookup("key"); ok {
			is := f.Tag.Get("is")
			fields = append(fields, field{key, f.Tag.Get("doc"), is == "required", is == "filled", f.Index})
		}
	}
	return fields
}

// item is any Item.
type item interface {
	// at sets the line and returns the place of the value.
	at(line int) reflect.Value
}

func (i *Item[T]) at(line int) reflect.Value {
	i.Line = line
	return reflect.ValueOf(&i.Value).Elem()
}
