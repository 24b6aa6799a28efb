// Package events lets a team's program drive Godel over NATS JetStream, with CloudEvents.
//
// The program publishes requests, such as [SpawnRequest], and reads facts, such as [SandboxFinished].
// Each of those is a [Type]: its New makes an event, and its Data reads one.
//
//  1. [Connect] with the NATS_URL that `godel env` prints.
//  2. Send a request with [Bus.PublishRequest]. Its source and id are the idempotency key, so it is
//     safe to send again.
//  3. Read [TeamStream] with [Bus.Consume]. A fact's RequestID names the request that led to it. A
//     request that had no effect is answered by [RequestRejected].
//
// Consume delivers each fact at least once, so a handler must cope with repeats. Facts about one
// sandbox come in order, except that those which a reader held when it stopped may come again after
// later ones. A fact on which the handler keeps failing moves to [DeadLetterStream].
//
// A full request stream refuses the publish. A full TeamStream drops its oldest facts. On a NATS
// cluster a call waits out the election of a leader, and a connection moves on from a server that
// hangs or is cut off.
//
// Any NATS client can do the same without this package. docs/events.md describes the subjects and
// the JSON, and [Schema] returns each type's JSON Schema.
package events
