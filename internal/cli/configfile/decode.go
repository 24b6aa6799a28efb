package configfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"godel.dev/godel/pkg/api"
)

const ambiguousComma = "is ambiguous, since a comma may separate thousands or decimals; write it like 1000 or 0.5"

var pointedThousands = regexp.MustCompile(`^\$?[1-9]\d{0,2}\.\d{3}$`)

// Aliases can make a small file huge, or endless.
const (
	maxSteps      = 2_000_000
	maxMergeDepth = 32
)

// decoder fills values from trees. A scalar is read by the type of its field and never by its
// looks, so 007, no and 2026-01-31 are all names.
type decoder struct {
	lines map[string]int
	steps int
}

func (d *decoder) value(node *yaml.Node, into reflect.Value, path string) error {
	node = resolve(node)
	if d.steps++; d.steps > maxSteps {
		return faultf(node.Line, "the file's aliases repeat too much")
	}
	_, isQuantity := reflect.TypeAssert[json.Unmarshaler](into.Addr())
	kind, read := yaml.ScalarNode, scalar
	switch {
	case into.Kind() == reflect.Slice:
		kind, read = yaml.SequenceNode, d.list
	case into.Kind() == reflect.Map:
		kind, read = yaml.MappingNode, d.mapping
	case into.Kind() == reflect.Struct && !isQuantity:
		kind, read = yaml.MappingNode, d.object
	}
	switch {
	case isNull(node):
		return nil
	case node.Kind == yaml.ScalarNode && into.Type() == reflect.TypeFor[[]string]():
		return d.list(&yaml.Node{Content: []*yaml.Node{node}}, into, path)
	case node.Kind == yaml.MappingNode && into.Kind() == reflect.String:
		return faultf(node.Line, "%s: must be a single value; put it in quotes if it has a colon and a space, or begins with a brace", path)
	case node.Kind != kind:
		return faultf(node.Line, "%s: must be %s, not %s", cmp.Or(path, "the file"), kindName(kind), kindName(node.Kind))
	}
	return read(node, into, path)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func kindName(kind yaml.Kind) string {
	switch kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys with values"
	}
	return "a single value"
}

func (d *decoder) list(node *yaml.Node, into reflect.Value, path string) error {
	for _, item := range node.Content {
		index := into.Len()
		place := fmt.Sprintf("%s[%d]", path, index)
		d.lines[place] = item.Line
		into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
		if err := d.value(item, into.Index(index), place); err != nil {
			return err
		}
	}
	return nil
}

// mapping keeps the keys as they are written.
func (d *decoder) mapping(node *yaml.Node, into reflect.Value, path string) error {
	entries, err := d.entries(node, 0, strings.Clone)
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	for _, entry := range entries {
		value := reflect.New(into.Type().Elem()).Elem()
		if err := d.value(entry.value, value, path+"."+entry.name); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(entry.name), value)
	}
	return err
}

func (d *decoder) object(node *yaml.Node, into reflect.Value, path string) error {
	entries, err := d.entries(node, 0, fieldName)
	if err != nil {
		return err
	}
	fields := fieldsOf(into)
	entries = withoutStanding(entries, into)
	for _, entry := range entries {
		field, known := fields[entry.name]
		switch {
		case path == "" && strings.HasPrefix(entry.name, "x_"):
			// As in a Compose file, these only hold anchors.
			continue
		case !known:
			return unknownKey(entry, slices.Sorted(maps.Keys(fields)))
		}
		place := strings.TrimPrefix(path+"."+entry.name, ".")
		d.lines[place] = entry.key.Line
		if err := d.field(resolve(entry.value), field, place); err != nil {
			return err
		}
	}
	return nil
}

// field reads a limit as the API does: 0 is refused, and a cap may be unlimited.
func (d *decoder) field(node *yaml.Node, into structField, path string) error {
	if into.capTag == api.Unlimited && node.Kind == yaml.ScalarNode && strings.EqualFold(node.Value, api.Unlimited) {
		return nil
	}
	switch err := d.value(node, into.Value, path); {
	case err != nil || into.capTag == "" || isNull(node) || !into.IsZero():
		return err
	case into.capTag == api.Unlimited:
		return faultf(node.Line, "%s: %v", path, api.ErrZeroCap)
	}
	return faultf(node.Line, "%s: %v", path, api.ErrZeroLimit)
}

// withoutStanding lets a file hold a team or an organisation as `get --json` prints it. By itself a key
// such as cpu stays an error, since it may be a slip for max_cpu.
func withoutStanding(entries []entry, into reflect.Value) []entry {
	hasStanding := into.Type() == reflect.TypeFor[api.Team]() || into.Type() == reflect.TypeFor[api.Organisation]()
	if !hasStanding || !slices.ContainsFunc(entries, func(e entry) bool { return e.name == "budget_exhausted" }) {
		return entries
	}
	standing := fieldsOf(reflect.ValueOf(api.Standing{}))
	return slices.DeleteFunc(entries, func(e entry) bool { return standing[e.name].IsValid() })
}

type entry struct {
	name       string
	key, value *yaml.Node
}

// entries lists a mapping's own keys, and then those of its merges that it does not have itself.
func (d *decoder) entries(node *yaml.Node, depth int, nameOf func(key string) string) ([]entry, error) {
	if d.steps += len(node.Content) + 1; d.steps > maxSteps || depth > maxMergeDepth {
		return nil, faultf(node.Line, "the file's aliases repeat too much")
	}
	var entries []entry
	var merges []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		name := nameOf(resolve(key).Value)
		switch first, repeated := seen[name]; {
		case key.Tag == "!!merge" && resolve(value).Kind == yaml.SequenceNode:
			merges = append(merges, resolve(value).Content...)
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case name != "" && isDigit(name[0]) && isNull(value) && len(entries) > 0:
			// Between braces, a comma ends the value and begins a key.
			previous := entries[len(entries)-1]
			return nil, faultf(key.Line, "%s: %.40q %s", previous.name, previous.value.Value+","+key.Value, ambiguousComma)
		case repeated:
			return nil, faultf(key.Line, "the key %.64q is given twice, first at line %d", key.Value, first)
		default:
			seen[name], entries = key.Line, append(entries, entry{name, key, value})
		}
	}
	for _, merge := range merges {
		if resolve(merge).Kind != yaml.MappingNode {
			return nil, faultf(merge.Line, "<< merges keys with values, as in <<: *anchor")
		}
		inherited, err := d.entries(resolve(merge), depth+1, nameOf)
		if err != nil {
			return nil, err
		}
		for _, entry := range inherited {
			if _, overridden := seen[entry.name]; !overridden {
				seen[entry.name], entries = entry.key.Line, append(entries, entry)
			}
		}
	}
	return entries, nil
}

type structField struct {
	reflect.Value
	capTag string
}

func fieldsOf(object reflect.Value) map[string]structField {
	fields := map[string]structField{}
	for field, value := range object.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.Anonymous {
			maps.Copy(fields, fieldsOf(value))
		} else if field.IsExported() && name != "-" {
			fields[name] = structField{value, field.Tag.Get("cap")}
		}
	}
	return fields
}

func scalar(node *yaml.Node, into reflect.Value, path string) error {
	var err error
	switch quantity, isQuantity := reflect.TypeAssert[json.Unmarshaler](into.Addr()); {
	case into.Kind() == reflect.String:
		into.SetString(node.Value)
	case into.Kind() == reflect.Bool:
		truth, known := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(strings.TrimSpace(node.Value))]
		if into.SetBool(truth); !known {
			err = fmt.Errorf("%.40q is neither true nor false", node.Value)
		}
	case into.CanInt() && strings.Contains(node.Value, ","):
		err = fmt.Errorf("%.40q %s", node.Value, ambiguousComma)
	case strings.HasSuffix(path, ".budget") && pointedThousands.MatchString(node.Value):
		err = fmt.Errorf("%.40q is ambiguous, since a point may separate thousands or decimals; write it like 2500 or 2.5", node.Value)
	case isQuantity:
		// Unquoted, a number may have an exponent.
		encoded := []byte(node.Value)
		if node.Tag != "!!float" || !json.Valid(encoded) {
			encoded, _ = json.Marshal(node.Value)
		}
		err = quantity.UnmarshalJSON(encoded)
	default:
		var count int
		count, err = parseCount(node.Value)
		into.SetInt(int64(count))
	}
	if err != nil {
		return faultf(node.Line, "%s: %v", path, err)
	}
	return nil
}

func parseCount(text string) (int, error) {
	whole, fraction, _ := strings.Cut(strings.TrimSpace(text), ".")
	count, err := strconv.Atoi(whole)
	switch {
	case err == nil && len(fraction) == 3:
		return 0, fmt.Errorf("%.40q is ambiguous, since a point may separate thousands or decimals; write a whole number like 1000", text)
	case err != nil || strings.Trim(fraction, "0") != "":
		return 0, fmt.Errorf("%.40q is not a whole number", text)
	}
	return count, nil
}
