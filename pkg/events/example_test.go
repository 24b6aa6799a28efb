package events_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// This program runs one job, and prints its output. It needs a running Godel.
func Example() {
	if err := runJob(context.Background(), os.Getenv("NATS_URL"), "default"); err != nil {
		log.Fatal(err)
	}
}

func runJob(ctx context.Context, natsURL, team string) error {
	bus, err := events.Connect(natsURL)
	if err != nil {
		return err
	}
	defer bus.Close()

	var spawn api.Spawn
	spawn.Command = []string{"echo", "hello"}
	request := events.SpawnRequest.New(events.Meta{Source: "/ci", ID: "build-42"}, spawn)
	if err := bus.PublishRequest(ctx, team, request); err != nil {
		return err
	}

	// Consume runs until its context ends.
	reading, stop := context.WithCancel(ctx)
	defer stop()
	err = bus.Consume(reading, events.Consumer{Stream: events.TeamStream, Name: "ci"}, func(_ context.Context, entry events.Entry) error {
		fact := entry.Events[0]
		if fact.RequestID != request.ID {
			return nil
		}
		switch fact.Type {
		case events.SandboxFinished.Name:
			defer stop()
			return events.SandboxFinished.With(fact, func(job api.Sandbox) { fmt.Print(job.Stdout) })
		case events.RequestRejected.Name:
			defer stop()
			return events.RequestRejected.With(fact, func(why events.Rejection) { fmt.Println(why.Message) })
		}
		return nil
	})
	if reading.Err() != nil {
		return ctx.Err()
	}
	return err
}

func ExampleDecode() {
	fact, err := events.Decode(nil, []byte(`{
		"specversion": "1.0", "id": "1", "source": "/godel/scheduler",
		"type": "dev.godel.sandbox.running.v1", "data": {"id": "sb-1", "state": "running"}
	}`))
	if err != nil {
		log.Fatal(err)
	}
	sandbox, err := events.SandboxRunning.Data(fact)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(events.ShortName(fact.Type), sandbox.ID)
	// Output: sandbox.running sb-1
}
