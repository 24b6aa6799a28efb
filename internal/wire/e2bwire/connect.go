package e2bwire

import (
	"encoding/json"
	"io"

	"godel.dev/godel/internal/base/frame"
)

// StreamType is the media type of a Connect stream, whose envelopes have the form of package frame's
// frames, with flags for the kind.
const StreamType = "application/connect+json"

const (
	plainMessage frame.Kind = 0
	endOfStream  frame.Kind = 2
)

// RPCError is the failure of a Connect call.
type RPCError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *RPCError) Error() string { return e.Message }

type streamEnd struct {
	Error *RPCError `json:"error,omitempty"`
}

// WriteMessage adds one message to a stream.
func WriteMessage(to io.Writer, message any) error {
	return frame.NewWriter(to).WriteJSON(plainMessage, message)
}

// WriteEnd ends a response's stream, with fault if that is not nil.
func WriteEnd(to io.Writer, fault *RPCError) error {
	return frame.NewWriter(to).WriteJSON(endOfStream, streamEnd{fault})
}

// ReadMessage returns io.EOF at the end of a stream, or the *RPCError that it ends in.
func ReadMessage(from io.Reader, message any) error {
	kind, payload, err := frame.NewReader(from).Next()
	switch {
	case err != nil:
		return err
	case kind == plainMessage:
		return json.Unmarshal(payload, message)
	case kind != endOfStream:
		return &RPCError{Code: "unimplemented", Message: "compressed messages are not supported"}
	}
	var end streamEnd
	if err := json.Unmarshal(payload, &end); err != nil {
		return err
	}
	if end.Error != nil {
		return end.Error
	}
	return io.EOF
}
