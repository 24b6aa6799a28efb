package eventwire

import (
	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// asStandard reads what encoding/json reads, without its first pass to check the syntax.
var asStandard = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal is json.Unmarshal by the Go project's newer decoder. Every service decodes every decision,
// which with the standard one is a third of the control plane's CPU time and most of a restart.
func Unmarshal(data []byte, into any) error { return jsonv2.Unmarshal(data, into, asStandard) }
