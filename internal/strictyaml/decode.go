package strictyaml

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// decoder fills a struct from a syntax tree, and collects what is wrong.
// Its depth is bounded by the struct's, whatever aliases refer to.
type decoder struct {
	noun    string
	anchors map[string]ast.Node
	fields  map[reflect.Type][]Field

	keys     []Key
	used     map[string]bool // the paths in keys
	problems []*problem
	stopped  bool

	aliasLine int // of the alias being expanded, or 0
	aliased   int // values that aliases have stood for
	expanded  int // bytes of text decoded
}

func (d *decoder) fail(node ast.Node, path, format string, args ...any) {
	if d.stopped {
		return
	}
	p := problemAt(lineOf(node), format, args...)
	p.message = cmp.Or(path, "the "+d.noun) + " " + p.message
	d.problems = append(d.problems, p)
	d.stopped = len(d.problems) == maxProblems
}

// lineOf returns the line that node starts on.
func lineOf(node ast.Node) int { return node.GetToken().Position.Line }

// decode stores node in v. The path of keys that leads there is for messages.
func (d *decoder) decode(node ast.Node, v reflect.Value, path string) {
	if d.aliasLine != 0 {
		d.aliased++
	}
	if !d.stopped && (d.aliased > maxAliased || d.expanded > maxExpanded) {
		d.problems = append(d.problems, problemAt(cmp.Or(d.aliasLine, lineOf(node)),
			"%s has aliases that expand past the limit of %d values or %d MiB; use fewer", path, maxAliased, maxExpanded>>20))
		d.stopped = true
	}
	if d.stopped {
		return
	}
	if i, ok := v.Addr().Interface().(Placed); ok {
		v = i.At(lineOf(node))
	}
	switch n := node.(type) {
	case *ast.AnchorNode:
		d.decode(n.Value, v, path)
		if d.aliasLine == 0 {
			d.anchors[n.Name.GetToken().Value] = n.Value
		}
	case *ast.AliasNode:
		d.decodeAlias(n, v, path)
	case *ast.NullNode:
		d.fail(node, path, "has no value; %s", hintForNull(n, v))
	default:
		d.decodeValue(node, v, path)
	}
}

func hintForNull(n *ast.NullNode, v reflect.Value) string {
	switch {
	case n.Token.Value == "~":
		return "YAML reads ~ as nothing, so write the value in full"
	case v.Kind() == reflect.Slice:
		return "list its entries, write [] for none, or remove the key"
	}
	return "fill it in, indenting what belongs to it, or remove it"
}

func (d *decoder) decodeAlias(n *ast.AliasNode, v reflect.Value, path string) {
	name := n.Value.GetToken().Value
	target, ok := d.anchors[name]
	if _, chained := target.(*ast.AliasNode); !ok || chained {
		d.fail(n, path, "has the alias %q, but no anchor before it gives that name to a value; write the value here", clip(name))
		return
	}
	outer := d.aliasLine
	d.aliasLine = cmp.Or(outer, lineOf(n))
	d.decode(target, v, path)
	d.aliasLine = outer
}

func (d *decoder) decodeValue(node ast.Node, v reflect.Value, path string) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch target := v.Addr().Interface().(type) {
	case Scalar:
		d.decodeScalar(node, path, target.Parse)
	case Choice:
		d.decodeScalar(node, path, func(text string) error {
			chosen, err := Choose(text, target.Choices())
			v.SetString(chosen)
			return err
		})
	case *map[string]Text:
		*target = map[string]Text{}
		for key, entry := range d.entries(node, path) {
			var value Text
			d.decode(entry.Value, reflect.ValueOf(&value).Elem(), path)
			(*target)[key] = value
		}
	default:
		if v.Kind() == reflect.Slice {
			d.decodeList(node, v, path)
		} else {
			d.decodeStruct(node, v, path)
		}
	}
}

func (d *decoder) decodeScalar(node ast.Node, path string, parse func(string) error) {
	text, ok := textOf(node)
	d.expanded += len(text)
	switch {
	case !ok:
		d.fail(node, path, "needs a single value here; remove the list or mapping, or put the text in quotes")
	case strings.TrimSpace(text) == "":
		d.fail(node, path, "has an empty value; fill it in or remove it")
	default:
		if err := parse(text); err != nil {
			d.fail(node, path+":", "%q %v", clip(text), err)
		}
	}
}

// textOf returns a scalar as it was written, whatever type YAML gives it.
func textOf(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.StringNode:
		return n.Value, true
	case *ast.LiteralNode:
		return n.Value.Value, true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, true
	}
	return "", false
}

func (d *decoder) decodeList(node ast.Node, v reflect.Value, path string) {
	list, ok := node.(*ast.SequenceNode)
	if !ok {
		d.fail(node, path, `must be a list; put its entries in [brackets], or each on a line after "- "`)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(list.Values), len(list.Values)))
	before := len(d.problems)
	for i, entry := range list.Values {
		d.decode(entry, v.Index(i), path)
	}
	if len(d.problems) == before {
		d.check(node, v, path)
	}
}

func (d *decoder) decodeStruct(node ast.Node, v reflect.Value, path string) {
	if d.fields[v.Type()] == nil {
		d.fields[v.Type()] = Fields(v.Type())
	}
	fields, before := d.fields[v.Type()], len(d.problems)
	for key, entry := range d.entries(node, path) {
		i := slices.IndexFunc(fields, func(f Field) bool { return f.Key == key })
		if i < 0 {
			var known []string
			for _, f := range fields {
				if !f.Unsupported {
					known = append(known, f.Key)
				}
			}
			d.fail(entry.Key, path, "has the unknown key %q; %s", clip(key), Suggest(key, known))
			continue
		}
		if fields[i].Unsupported {
			d.fail(entry.Key, path, "has the key %q, which this build doesn't support; remove it", key)
			continue
		}
		inner, value := strings.TrimPrefix(path+"."+key, "."), v.FieldByIndex(fields[i].Index)
		if !d.used[inner] {
			d.used[inner] = true
			d.keys = append(d.keys, Key{inner, lineOf(entry.Key)})
		}
		d.decode(entry.Value, value, inner)
		if fields[i].Filled && !value.IsNil() && value.Len() == 0 {
			d.fail(entry.Key, inner, "is empty, so its rule never matches; list at least one")
		}
	}
	if len(d.problems) > before {
		return // What follows would only repeat those problems.
	}
	for _, f := range fields {
		if f.Required && v.FieldByIndex(f.Index).IsZero() {
			d.fail(node, path, "needs the key %s; add it%s", f.Key, onlyChoice(v.FieldByIndex(f.Index)))
		}
	}
	d.check(node, v, path)
}

func (d *decoder) check(node ast.Node, v reflect.Value, path string) {
	if c, ok := v.Addr().Interface().(checker); ok {
		if err := c.Check(); err != nil {
			d.fail(node, path, "%v", err)
		}
	}
}

// onlyChoice names the value of a key that can have just one.
func onlyChoice(v reflect.Value) string {
	if c, ok := v.Interface().(Choice); ok && len(c.Choices()) == 1 {
		return ", with the value " + c.Choices()[0]
	}
	return ""
}

// entries yields each key of a mapping once, and reports the rest.
func (d *decoder) entries(node ast.Node, path string) func(func(string, *ast.MappingValueNode) bool) {
	return func(yield func(string, *ast.MappingValueNode) bool) {
		var entries []*ast.MappingValueNode
		switch n := node.(type) {
		case *ast.MappingNode:
			entries = n.Values
		case *ast.MappingValueNode:
			entries = append(entries, n)
		default:
			d.fail(node, path, `must be a mapping; write it as "key: value" pairs, with a space after each colon`)
		}
		if len(entries) > maxKeys {
			d.fail(node, path, "has more than the limit of %d keys; remove some", maxKeys)
			return
		}
		lines := map[string]int{}
		for _, entry := range entries {
			key, ok := textOf(entry.Key)
			switch {
			case !ok || key == "":
				d.fail(entry.Key, path, "has a key that isn't a plain name; write one before the colon")
			case lines[key] != 0:
				d.fail(entry.Key, path, "has the key %q twice, first on line %d; join the two", clip(key), lines[key])
			default:
				lines[key] = lineOf(entry.Key)
				if !yield(key, entry) {
					return
				}
			}
		}
	}
}
