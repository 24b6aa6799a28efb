package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
)

// maxFaultSize bounds what is read from a jailed process.
const maxFaultSize = 64 << 10

// object is the body of a request.
type object = map[string]any

func (c chroot) put(ctx context.Context, action, path string, body object) error {
	return c.call(ctx, action, http.MethodPut, path, body)
}

func (c chroot) patch(ctx context.Context, action, path string, body object) error {
	return c.call(ctx, action, http.MethodPatch, path, body)
}

// call makes one request of Firecracker's API. The action says what it was for, in an error.
//
// Firecracker's Go SDK would add some 70,000 lines to the build for these nine requests, and its
// last release cannot send mem_backend.
func (c chroot) call(ctx context.Context, action, method, path string, body object) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx, apiSocket) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("ask Firecracker to %s: %w", action, err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxFaultSize)).Decode(&fault); err != nil {
		fault.Message = response.Status
	}
	return fmt.Errorf("firecracker refused to %s: %s", action, fault.Message)
}
