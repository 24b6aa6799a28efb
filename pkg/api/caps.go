package api

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
)

// Unlimited is how a request or an apply file writes that there is no cap.
const Unlimited = "unlimited"

// A field with the tag cap is a limit whose zero value does not mean "none allowed", so nobody may write 0.
// With cap:"unlimited" zero is no cap, and with cap:"default" it is the default.
const capTag = "cap"

// The errors about a limit that is written as 0.
var (
	ErrZeroCap   = errors.New(`0 is ambiguous; write "unlimited" for no cap, or an amount above 0`)
	ErrZeroLimit = errors.New("0 is ambiguous; leave it out for the default, or write an amount above 0")
)

// decodeCap is decodeField for a field with that value of capTag. It reports whether the cap is lifted.
func decodeCap(key string, data []byte, field reflect.Value, tag string) (lifted bool, err error) {
	var word *string
	if json.Unmarshal(data, &word) == nil {
		if word == nil {
			return false, nil
		}
		if tag == Unlimited && strings.EqualFold(*word, Unlimited) {
			field.SetZero()
			return true, nil
		}
	}
	switch err := decodeField(key, data, field); {
	case err != nil || !field.IsZero():
		return false, err
	case tag == Unlimited:
		return false, Invalidf(key, "%v", ErrZeroCap)
	}
	return false, Invalidf(key, "%v", ErrZeroLimit)
}

// capNames are the JSON names of the fields of Caps.
var capNames = []string{"max_sandboxes", "max_cpu", "max_memory", "max_disk", "budget"}

// dropStanding lets a team or an organisation be sent back as it was read. By itself a key such as cpu
// stays an error, since it may be a slip for max_cpu.
func dropStanding(given map[string]json.RawMessage, into any) {
	switch into.(type) {
	case *Team, *Organisation:
		if given["budget_exhausted"] != nil {
			for name := range jsonFields(reflect.ValueOf(&Standing{}).Elem()) {
				delete(given, name)
			}
		}
	}
}
