package api

// Items that the ledger measures by itself.
const (
	ItemCPU     = "cpu"
	ItemMemory  = "memory"
	ItemStorage = "storage"
)

// Spend reports a cost that Godel cannot measure, such as a model's tokens.
type Spend struct {
	// Item names what was bought, such as "model-tokens".
	Item     string `json:"item"`
	Quantity int64  `json:"quantity,omitempty"`
	Cost     Money  `json:"cost"`
	// Sandbox, if set, gives the spend that sandbox's member, backend and labels.
	Sandbox string            `json:"sandbox,omitempty"`
	Label   map[string]string `json:"label,omitempty"`
}

// Spent is a Spend with whose it is.
type Spent struct {
	Spend
	Scope
	Backend string `json:"backend,omitempty"`
	// Reporter is the member that reported it. It is empty for what Godel has counted itself.
	Reporter string `json:"reporter,omitempty"`
}

// Void takes back some or all of what one member of a team was charged for one item. The gateway fills in
// what is left out, where the ledger allows only one answer.
type Void struct {
	Item string `json:"item"`
	// Member was charged, and is empty for the team's own storage. Reporter reported the charge, or else is Member.
	Member   string `json:"member,omitempty"`
	Reporter string `json:"reporter,omitempty"`
	// From and To are the days of the charge, as in a UsageQuery.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Cost is how much to take back, all of it by default.
	Cost   Money  `json:"cost,omitempty" cap:"default"`
	Reason string `json:"reason"`
}

// Voided is a Void with whose it is.
type Voided struct {
	Void
	Organisation string `json:"organisation"`
	Team         string `json:"team"`
}

// UsageQuery asks for a part of the ledger.
type UsageQuery struct {
	// From and To are days in UTC, written 2026-01-31, and both are included.
	From string `json:"from"`
	To   string `json:"to"`
	// By lists what to group by: organisation, team, member, reporter, backend, item, day, month, or label:KEY.
	By []string `json:"by,omitempty"`
	// Team and Labels select as in a Selector.
	Team   string   `json:"team,omitempty"`
	Labels []string `json:"labels,omitempty"`
}

// UsageRow is one group of a usage report.
type UsageRow struct {
	// Group has a value for each of the query's By.
	Group map[string]string `json:"group"`
	// CPUSeconds, GiBSeconds and StorageGiBHours are rounded for reading. Costs come from exact counts.
	CPUSeconds      float64 `json:"cpu_seconds"`
	GiBSeconds      float64 `json:"gib_seconds"`
	StorageGiBHours float64 `json:"storage_gib_hours"`
	// Quantity is that of reported spend.
	Quantity    int64 `json:"quantity"`
	ComputeCost Money `json:"compute_cost"`
	StorageCost Money `json:"storage_cost"`
	OtherCost   Money `json:"other_cost"`
	Cost        Money `json:"cost"`
	// Voided has been taken off the costs.
	Voided Money `json:"voided,omitempty"`
}

// AlertPercent is the share of a budget at which its one alert is sent.
const AlertPercent = 80

// BudgetNotice says that a scope has spent AlertPercent of its budget, or all of it.
type BudgetNotice struct {
	Scope
	// Month is written 2026-01.
	Month     string `json:"month"`
	Budget    Money  `json:"budget"`
	Spent     Money  `json:"spent"`
	Exhausted bool   `json:"exhausted"`
	// Corrections counts the voids that have made the budget's notices begin anew.
	Corrections int `json:"corrections,omitempty"`
}

// MonthLayout is the time layout of a BudgetNotice's month.
const MonthLayout = "2006-01"
