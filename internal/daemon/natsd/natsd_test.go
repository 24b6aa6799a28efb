package natsd

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/pkg/events"
)

func TestAddingTeamsDropsNoRequestOfAnother(t *testing.T) {
	team := func(name string) Team { return Team{User{"member-" + name, "secret"}, User{"relay-" + name, "secret"}} }
	accounts := Accounts{Services: User{"services", "secret"}, Teams: map[string]Team{"red": team("red")}}
	server, err := Start("127.0.0.1:0", t.TempDir(), accounts)
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	connect := func(user User) *nats.Conn {
		conn, err := nats.Connect(server.ClientURL(), nats.UserInfo(user.Name, user.Password))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
	services := connect(accounts.Services)
	_, err = services.Subscribe(events.RequestSubject("*", ">"), func(request *nats.Msg) { _ = request.Respond(nil) })
	require.NoError(t, err)
	require.NoError(t, services.Flush())
	ask := func(conn *nats.Conn, team string) error {
		_, err := conn.RequestWithContext(t.Context(), events.RequestSubject(team, "spawn"), nil)
		return err
	}

	red, added := connect(team("red").Member), make(chan struct{})
	var asking errgroup.Group
	asking.Go(func() error {
		for {
			if err := ask(red, "red"); err != nil {
				return err
			}
			select {
			case <-added:
				return nil
			default:
			}
		}
	})
	for index := range 20 {
		name := fmt.Sprint("team-", index)
		accounts.Teams[name] = team(name)
		require.NoError(t, server.Reload(accounts))
		require.NoError(t, ask(connect(team(name).Member), name))
	}
	close(added)
	require.NoError(t, asking.Wait())
}
