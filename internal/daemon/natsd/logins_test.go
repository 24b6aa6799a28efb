package natsd

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheSchedulersOwnLoginPublishesDecisions(t *testing.T) {
	shared, scheduler, gateway := User{"services", "a"}, User{ServicePrefix + "scheduler", "b"}, User{ServicePrefix + "gateway", "c"}
	server, err := Start("127.0.0.1:0", t.TempDir(), Accounts{Services: shared, Logins: []User{scheduler, gateway}})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	publish := func(user User, subject string) error {
		conn, err := nats.Connect(server.ClientURL(), nats.UserInfo(user.Name, user.Password), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		if err != nil {
			return err
		}
		defer conn.Close()
		require.NoError(t, conn.Publish(subject, nil))
		require.NoError(t, conn.Flush())
		return conn.LastError()
	}
	const decision, observation = "godel.log.main.decision.local", "godel.log.main.observation.local"
	assert.NoError(t, publish(scheduler, decision))
	assert.NoError(t, publish(gateway, observation))
	assert.ErrorIs(t, publish(gateway, decision), nats.ErrPermissionViolation)
	assert.ErrorIs(t, publish(shared, observation), nats.ErrAuthorization)
}
