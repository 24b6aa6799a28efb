package events

import (
	"embed"

	"godel.dev/godel/internal/wire/eventwire"
)

//go:embed schemas
var schemas embed.FS

// Schema returns the JSON Schema of a whole request or fact of that type.
func Schema(eventType string) (schema []byte, known bool) {
	schema, err := schemas.ReadFile(eventwire.SchemaFile(eventType))
	return schema, err == nil
}
