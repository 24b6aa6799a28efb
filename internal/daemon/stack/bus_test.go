package stack

import (
	"bufio"
	"fmt"
	"math"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// serverOfVersion says no more than a client needs to connect, after hanging up on so many.
func serverOfVersion(t *testing.T, version string, hangUps int) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		conn, err := listener.Accept()
		for ; err == nil && hangUps > 0; hangUps-- {
			_ = conn.Close()
			conn, err = listener.Accept()
		}
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprintf(conn, "INFO {\"version\":%q,\"headers\":true,\"max_payload\":1048576}\r\n", version)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	return "nats://" + listener.Addr().String()
}

func TestAnOldNATSIsRefused(t *testing.T) {
	for version, accepted := range map[string]bool{"2.9.10": false, "2.11.9": false, "2.12.0": true, "2.15.3-RC.1": true, "3.0.0": true} {
		bus, err := (&Stack{Config: Config{NATSURL: serverOfVersion(t, version, 0)}}).connect()
		if !accepted {
			require.ErrorContains(t, err, "the server is NATS "+version+", and Godel needs 2.12 or later")
			continue
		}
		require.NoError(t, err, version)
		bus.Close()
	}
}

func TestAServiceStartsWhileNATSReopens(t *testing.T) {
	bus, err := (&Stack{Config: Config{NATSURL: serverOfVersion(t, "2.12.0", 2)}}).connect()
	require.NoError(t, err)
	bus.Close()
}

func TestANATSThatStaysAwayIsAnError(t *testing.T) {
	address := serverOfVersion(t, "2.12.0", math.MaxInt)
	_, err := (&Stack{Config: Config{NATSURL: address}}).connect()
	require.ErrorContains(t, err, "connect to NATS at "+address)
}
