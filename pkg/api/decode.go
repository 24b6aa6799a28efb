package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// DecodeRequest reads a JSON object into the struct that into points to. Unlike json.Unmarshal it
// refuses unknown keys, and its *Error names the field. Empty data is an empty object.
func DecodeRequest(data []byte, into any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	if !utf8.Valid(data) {
		return Invalidf("data", "is not UTF-8")
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(data, &given); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return Invalidf("data", "is not JSON: %v at byte %d", err, syntax.Offset)
		}
		return Invalidf("data", "must be a JSON object")
	}
	dropStanding(given, into)
	fields := jsonFields(reflect.ValueOf(into).Elem())
	var lifted []string
	for _, key := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[key]
		if !known {
			return unknownField(key, slices.Sorted(maps.Keys(fields)))
		}
		var err error
		var isLifted bool
		if field.capTag == "" {
			err = decodeField(key, given[key], field.Value)
		} else if isLifted, err = decodeCap(key, given[key], field.Value, field.capTag); isLifted {
			lifted = append(lifted, key)
		}
		if err != nil {
			return err
		}
	}
	if token, isToken := into.(*NewToken); isToken {
		token.Unlimited = append(token.Unlimited, lifted...)
	}
	return nil
}

// decodeField is as strict about the objects inside a request as about the request.
func decodeField(key string, data []byte, field reflect.Value) error {
	var items []json.RawMessage
	switch kind := field.Type(); {
	case isObject(kind) && bytes.HasPrefix(data, []byte("{")):
		return inField(key, DecodeRequest(data, field.Addr().Interface()))
	case kind.Kind() == reflect.Slice && isObject(kind.Elem()) && json.Unmarshal(data, &items) == nil:
		field.Set(reflect.MakeSlice(kind, len(items), len(items)))
		for index, item := range items {
			if err := decodeField(fmt.Sprintf("%s[%d]", key, index), item, field.Index(index)); err != nil {
				return err
			}
		}
		return nil
	case kind.Kind() == reflect.Slice:
		// json.Unmarshal would write into an array that the caller may share.
		field.SetZero()
	}
	err := json.Unmarshal(data, field.Addr().Interface())
	if moment, isTime := field.Interface().(time.Time); isTime && err == nil {
		// Go reads offsets that it cannot write, and a request's data may go into the log.
		_, err = moment.MarshalJSON()
	}
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Invalidf(key, "must be %s", describe(field.Type()))
	} else if err != nil {
		return Invalidf(key, "%v", err)
	}
	return nil
}

func isObject(kind reflect.Type) bool {
	return kind.Kind() == reflect.Struct && !reflect.PointerTo(kind).Implements(reflect.TypeFor[json.Unmarshaler]())
}

type jsonField struct {
	reflect.Value
	capTag string
}

func jsonFields(object reflect.Value) map[string]jsonField {
	fields := map[string]jsonField{}
	for field, value := range object.Fields() {
		if field.Anonymous {
			maps.Copy(fields, jsonFields(value))
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		fields[name] = jsonField{value, field.Tag.Get(capTag)}
	}
	return fields
}

func unknownField(key string, known []string) error {
	if len(key) > 64 {
		key = strings.ToValidUTF8(key[:64], "") + "…"
	}
	for _, name := range known {
		if strings.EqualFold(strings.TrimSuffix(key, "s"), name) {
			return Invalidf(key, "unknown field; did you mean %q?", name)
		}
	}
	return Invalidf(key, "unknown field; the fields are %s", strings.Join(known, ", "))
}

func describe(kind reflect.Type) string {
	switch kind.Kind() {
	case reflect.Slice:
		if isObject(kind.Elem()) {
			return "an array of objects"
		}
		return "an array of strings"
	case reflect.Pointer:
		return describe(kind.Elem())
	case reflect.Map:
		return "an object whose values are strings"
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	default:
		return "an object with the fields " + strings.Join(slices.Sorted(maps.Keys(jsonFields(reflect.New(kind).Elem()))), ", ")
	}
}
