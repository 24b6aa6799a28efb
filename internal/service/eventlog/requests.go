package eventlog

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// PublishRequestFor is PublishRequest on behalf of a caller, from the services' account.
func (b *Bus) PublishRequestFor(ctx context.Context, caller api.Caller, team string, request events.Event) error {
	message, err := natsbus.Structured(stampedSubject(team, events.ShortName(request.Type)), request)
	if err != nil {
		return err
	}
	stamp, err := json.Marshal(caller)
	if err != nil {
		return err
	}
	message.Header.Set(callerHeader, string(stamp))
	return b.conn.PublishRequest(ctx, message)
}

// NATS keeps in memory all that was written and read in the last 10 s, so a team's bytes are read at a pace.
const (
	requestBytesPerSecond = 4 * api.MiB
	requestBurst          = 16 * api.MiB
)

// FollowRequests calls handle with each of a team's requests after the given sequence, in order,
// until ctx ends or handle fails.
func (b *Bus) FollowRequests(ctx context.Context, team string, after uint64, handle func(control.Request) error) error {
	pace := rate.NewLimiter(rate.Limit(requestBytesPerSecond), int(requestBurst))
	return b.follow(ctx, events.RequestStream(team), nil, after, func(message *nats.Msg, meta *nats.MsgMetadata) error {
		if err := pace.WaitN(ctx, min(message.Size(), pace.Burst())); err != nil {
			return err
		}
		// A message that a team's consumer delivers to a request subject is stored under the subject
		// that it first had. The stream says whose it is, and no request has this verb.
		subject := message.Subject
		if !strings.HasPrefix(subject, events.RequestSubject(team, "")) && !strings.HasPrefix(subject, stampedSubject(team, "")) {
			subject = events.RequestSubject(team, "misdirected")
		}
		request := DecodeRequest(subject, message.Header, message.Data)
		request.Sequence, request.Time = meta.Sequence.Stream, meta.Timestamp
		return handle(request)
	})
}

// ReleaseRequests frees the room of a team's requests up to and including the given sequence.
func (b *Bus) ReleaseRequests(ctx context.Context, team string, through uint64) error {
	stream, err := b.JetStream().Stream(ctx, events.RequestStream(team))
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(through+1))
}

// DecodeRequest reads what was published to a subject under RequestSubject.
func DecodeRequest(subject string, header nats.Header, body []byte) control.Request {
	var request control.Request
	rest, stamped := strings.CutPrefix(subject, stampedPrefix)
	if stamped {
		// A caller that cannot be read is left with no role, and so no rights.
		request.Caller = new(api.Caller)
		_ = json.Unmarshal([]byte(header.Get(callerHeader)), request.Caller)
	}
	request.Team, request.Verb, _ = strings.Cut(strings.TrimPrefix(rest, "godel.request."), ".")
	request.Verb = strings.ToValidUTF8(request.Verb[:min(len(request.Verb), 64)], "")
	event, err := events.Decode(header, body)
	request.Event = event
	switch wanted := eventwire.TypePrefix + request.Verb + eventwire.TypeSuffix; {
	case err != nil:
	case eventwire.KindOf(event.Type) != eventwire.KindRequest:
		err = api.Invalidf("type", "%q is unknown; the requests are %s", event.Type, strings.Join(eventwire.TypeNames(eventwire.KindRequest), ", "))
	case event.Type != wanted:
		err = api.Invalidf("type", "%s belongs on the subject %s", event.Type, events.RequestSubject(request.Team, events.ShortName(event.Type)))
	}
	request.Fault = api.AsError(err)
	return request
}
