package natsbus

import (
	"context"
	"crypto/rand"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// BatchContentType marks a message that holds an array of events, as a log entry does.
const BatchContentType = "application/cloudevents-batch+json"

// Structured makes a message of one event, in the structured mode of CloudEvents.
func Structured(subject string, event api.Event) (*nats.Msg, error) {
	body, err := api.Marshal(event)
	header := nats.Header{"Content-Type": {"application/cloudevents+json"}}
	return &nats.Msg{Subject: subject, Header: header, Data: body}, err
}

// DecodeStored reads a message that Godel wrote: a log entry, or one fact in a team's stream.
func DecodeStored(header nats.Header, body []byte) ([]api.Event, error) {
	if err := checkFormat(header.Get(FormatKey)); err != nil {
		return nil, err
	}
	if header.Get("Content-Type") == BatchContentType {
		var batch []api.Event
		err := eventwire.Unmarshal(body, &batch)
		return batch, err
	}
	batch := make([]api.Event, 1)
	err := eventwire.Unmarshal(body, &batch[0])
	return batch, err
}

// Publish stores a message. once is an option that keeps a repeat from being stored.
func (c *Conn) Publish(ctx context.Context, message *nats.Msg, once jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return Retry(ctx, c, func(ctx context.Context) (*jetstream.PubAck, error) { return c.js.PublishMsg(ctx, message, once) })
}

// PublishRequest stores a request once, however often it has to be sent.
func (c *Conn) PublishRequest(ctx context.Context, message *nats.Msg) error {
	if _, err := c.Publish(ctx, message, jetstream.WithMsgID(rand.Text())); err != nil {
		return api.Errorf(api.CodeUnavailable, "the bus did not take the request: %v", err)
	}
	return nil
}
