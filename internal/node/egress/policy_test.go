package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

func TestAddressGuard(t *testing.T) {
	on := node{
		own:       []netip.Addr{netip.MustParseAddr("44.0.0.9"), netip.MustParseAddr("10.0.0.9"), netip.MustParseAddr("127.0.0.1")},
		listeners: []netip.AddrPort{netip.MustParseAddrPort("[::]:4222"), netip.MustParseAddrPort("10.0.0.7:8080")},
	}
	const allowed = api.Refusal("")
	for _, c := range []struct {
		allow, ceiling, resolved string
		want                     api.Refusal
	}{
		{"", "", "44.0.0.1:80", allowed},
		{"", "", "169.254.169.254:80", api.RefusedGuardedAddress},
		{"0.0.0.0/0 ::/0", "", "[::ffff:10.0.0.1]:80", api.RefusedGuardedAddress},
		{"10.0.0.0/8", "", "[::ffff:10.0.0.1]:80", allowed},
		{"10.0.0.0/8:81", "", "10.0.0.1:80", api.RefusedGuardedAddress},
		{"10.0.0.0/8", "internet", "10.0.0.1:80", api.RefusedAboveCeiling},
		{"", "b.test", "44.0.0.1:80", api.RefusedAboveCeiling},
		{"internet", "", "[fe80::1%eth0]:80", api.RefusedGuardedAddress},

		{"internet 44.0.0.0/8", "", "44.0.0.9:80", api.RefusedGuardedAddress},
		{"10.0.0.0/8", "", "10.0.0.9:80", api.RefusedGuardedAddress},
		{"44.0.0.9", "", "44.0.0.9:80", allowed},
		{"44.0.0.9", "internet", "44.0.0.9:80", api.RefusedAboveCeiling},

		{"44.0.0.9", "", "44.0.0.9:4222", api.RefusedUnreachable},
		{"127.0.0.0/8", "", "127.0.0.2:4222", api.RefusedUnreachable},
		{"10.0.0.7", "", "10.0.0.7:8080", api.RefusedUnreachable},
		{"10.0.0.7", "", "10.0.0.7:4222", allowed},
		{"0.0.0.0 ::", "", "0.0.0.0:80", api.RefusedUnreachable},
		{"0.0.0.0 ::", "", "[::]:80", api.RefusedUnreachable},

		{"internet", "", "[64:ff9b::2c00:1]:80", api.RefusedGuardedAddress},
		{"64:ff9b::/96", "", "[64:ff9b::2c00:1]:80", allowed},
		{"64:ff9b::/96", "", "[64:ff9b::a9fe:a9fe]:80", api.RefusedGuardedAddress},
		{"2002::/16", "", "[2002:7f00:1::]:80", api.RefusedGuardedAddress},
	} {
		parsed, err := Policy{Allow: strings.Fields("a.test " + c.allow), Ceiling: strings.Fields(c.ceiling), Limited: c.ceiling != ""}.parse()
		require.NoError(t, err)
		resolved := netip.MustParseAddrPort(c.resolved)
		way := route{target: netrule.Target{Name: "a.test", Port: resolved.Port()}, addresses: []netip.Addr{resolved.Addr()}}
		got := allowed
		if refused := way.evaluate(parsed, on); refused != nil {
			got = refused.why
		}
		assert.Equal(t, c.want, got, "%+v", c)
	}
}

func TestALoopCannotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan []api.NetworkDecision, 1000)
		log := decisions{report: func(batch []api.NetworkDecision) { reports <- batch }}
		const perSecond, seconds = 20, 600
		for index := range perSecond * seconds {
			log.add(api.NetworkDecision{Allowed: true, Host: fmt.Sprint(index, ".test")})
			log.add(api.NetworkDecision{Host: "refused.test"})
			time.Sleep(time.Second / perSecond)
		}
		time.Sleep(3 * lastReportDelay)
		synctest.Wait()
		assert.Less(t, len(reports), 20)
		allowed, refused := 0, 0
		for len(reports) > 0 {
			batch := <-reports
			assert.LessOrEqual(t, len(batch), maxReported+2)
			for _, decision := range batch {
				if decision.Allowed {
					allowed += decision.Count
				} else if decision.Host == "refused.test" {
					refused += decision.Count
				}
			}
		}
		assert.Equal(t, []int{perSecond * seconds, perSecond * seconds}, []int{allowed, refused})

		log.add(api.NetworkDecision{Host: "after a pause"})
		time.Sleep(firstReportDelay)
		synctest.Wait()
		assert.Len(t, reports, 1)
	})
}
