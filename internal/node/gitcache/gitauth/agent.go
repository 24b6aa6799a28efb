package gitauth

import (
	"context"
	"crypto"
	"fmt"
	"net"
	"sync"

	"golang.org/x/crypto/ssh/agent"
)

// serveKey runs an SSH agent that holds one key. Stopping it also ends its connections.
func serveKey(socket string, key crypto.PrivateKey) (stop func(), err error) {
	keys := agent.NewKeyring()
	if err := keys.Add(agent.AddedKey{PrivateKey: key}); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("starting an SSH agent: %w", err)
	}
	ctx, hangUp := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			running.Go(func() { _ = agent.ServeAgent(keys, conn) })
		}
	})
	return func() {
		_ = listener.Close()
		hangUp()
		running.Wait()
	}, nil
}
