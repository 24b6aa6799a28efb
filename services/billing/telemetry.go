package billing

import (
	"context"
	"time"

	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/ledger"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

func (v *ledgerView) reportSpend(_ context.Context, report telemetry.Report) {
	spent, budgets := map[string]api.Money{}, map[string]api.Money{}
	v.Read(func(l *ledger.Ledger) {
		rows, _ := l.Report(api.UsageQuery{By: []string{"team"}}, tenancy.Operator, time.Now())
		for _, row := range rows {
			spent[row.Group["team"]] = row.Cost
		}
		for name, team := range l.Directory.Teams {
			budgets[name] = team.Budget
		}
	})
	for team, budget := range budgets {
		if report(telemetry.Spend, float64(spent[team])/float64(api.Dollar), team); budget > 0 {
			report(telemetry.Budget, float64(budget)/float64(api.Dollar), team)
		}
	}
}
