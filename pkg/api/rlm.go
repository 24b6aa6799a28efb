package api

import "time"

// RLM asks a recursive language-model agent a question about an input. Its fields are named as the
// flags of `godel rlm`.
type RLM struct {
	Query string `json:"query"`
	// Context is the absolute path of a file or a folder on the service's host, or an s3:// or gs:// URL
	// of an object or a prefix. Text is a small input itself.
	Context string `json:"context,omitempty"`
	Text    string `json:"text,omitempty"`
	// Model leads the first agent. SubModel, the same by default, answers llm_query and leads the children.
	Model    string `json:"model,omitempty"`
	SubModel string `json:"sub_model,omitempty"`
	// Plain puts the whole context into one prompt, with no REPL.
	Plain bool `json:"plain,omitempty"`
	// NoCache asks the model again where an earlier llm_query had the same prompt.
	NoCache bool `json:"no_cache,omitempty"`
	RLMLimits
	// ConfirmAbove is what the run may cost before it waits for a confirmation. Confirmed gives that beforehand.
	ConfirmAbove Money `json:"confirm_above,omitempty" cap:"default"`
	Confirmed    bool  `json:"confirmed,omitempty"`
	// AllowWrites confirms that the model's code may write outside its sandbox: to a volume, or over the network.
	AllowWrites bool `json:"allow_writes,omitempty"`

	// These are for each agent's sandbox, as in a Spawn. Template is RLMTemplate, if the team has that.
	Template  string    `json:"template,omitempty"`
	Backend   string    `json:"backend,omitempty"`
	Isolation Isolation `json:"isolation,omitempty"`
	Resources
	Allow  []string          `json:"allow,omitempty"`
	Volume []string          `json:"volume,omitempty"`
	Label  map[string]string `json:"label,omitempty"`
}

// RLMLimits bound a run. Zero means the default, and JSON leaves it out.
type RLMLimits struct {
	// MaxDepth counts the levels of agents, the first included. MaxBreadth is the children of one agent.
	MaxDepth   int `json:"max_depth,omitempty" cap:"default"`
	MaxBreadth int `json:"max_breadth,omitempty" cap:"default"`
	// MaxCalls is the model calls of the whole run. After MaxTurns an agent must answer.
	MaxCalls int `json:"max_calls,omitempty" cap:"default"`
	MaxTurns int `json:"max_turns,omitempty" cap:"default"`
	// Timeout is for each agent, with its children. BlockTimeout is for one block of code, not counting
	// its waits for models and children.
	Timeout      Duration `json:"timeout,omitempty"`
	BlockTimeout Duration `json:"block_timeout,omitempty"`
	// CallBudget is for one call of a model, and for one child with all below it. Budget is for the run.
	CallBudget Money `json:"call_budget,omitempty" cap:"default"`
	Budget     Money `json:"budget,omitempty" cap:"default"`
}

// DefaultRLMLimits are the limits of a run that asks for none.
var DefaultRLMLimits = RLMLimits{
	MaxDepth: 10, MaxBreadth: 100, MaxCalls: 1000, MaxTurns: 30,
	Timeout: Duration(300 * time.Second), BlockTimeout: Duration(120 * time.Second), CallBudget: 10 * Dollar, Budget: 100 * Dollar,
}

// Names and limits of runs.
const (
	DefaultConfirmAbove = 10 * Dollar
	// RLMPrefix begins a run's id.
	RLMPrefix = "rl-"
	// RLMLabel has that id on the run's sandboxes and spend.
	RLMLabel = "rlm"
	// RLMTemplate is what `godel rlm template` builds.
	RLMTemplate = "rlm"
	// ItemTokens is the ledger's item for the runs' model calls.
	ItemTokens = "model-tokens"
	// MaxQuerySize bounds a request's query, and MaxAnswerInFact the part of an answer that an RLMRun holds.
	MaxQuerySize    = 32 * KiB
	MaxAnswerInFact = 16 * KiB
)

// RLMState is a step in the life of a run or of one of its agents.
type RLMState string

// The states. A run is waiting while it needs a confirmation.
const (
	RLMQueued    RLMState = "queued"
	RLMRunning   RLMState = "running"
	RLMWaiting   RLMState = "waiting"
	RLMStopping  RLMState = "stopping"
	RLMSucceeded RLMState = "succeeded"
	RLMFailed    RLMState = "failed"
	RLMCanceled  RLMState = "canceled"
)

// Ended reports whether the state is final.
func (s RLMState) Ended() bool { return s == RLMSucceeded || s == RLMFailed || s == RLMCanceled }

// RLMUsage is what model calls took. CachedCalls are among Calls, and have no tokens.
type RLMUsage struct {
	Calls        int   `json:"calls"`
	CachedCalls  int   `json:"cached_calls"`
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	Cost         Money `json:"cost"`
}

// Plus is the sum of the two.
func (u RLMUsage) Plus(other RLMUsage) RLMUsage {
	return RLMUsage{u.Calls + other.Calls, u.CachedCalls + other.CachedCalls, u.InputTokens + other.InputTokens, u.OutputTokens + other.OutputTokens, u.Cost + other.Cost}
}

// Tokens counts input and output together.
func (u RLMUsage) Tokens() int64 { return u.InputTokens + u.OutputTokens }

// RLMRun is all that the log knows about one run. Every fact about it carries it whole.
type RLMRun struct {
	ID           string   `json:"id"`
	Organisation string   `json:"organisation"`
	Team         string   `json:"team"`
	Member       string   `json:"member"`
	State        RLMState `json:"state"`
	// Request has its defaults filled in, and leaves out its Text.
	Request RLM `json:"request"`
	RLMUsage
	Agents int `json:"agents"`
	// Answer is the start of the answer, which is the whole of it unless AnswerBytes is more.
	Answer      string `json:"answer,omitempty"`
	AnswerBytes int    `json:"answer_bytes,omitempty"`
	Error       *Error `json:"error,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Scopes lists the levels that the run counts towards.
func (r *RLMRun) Scopes() []Scope { return Scopes(r.Organisation, r.Team, r.Member) }

// RLMAgent is one node of a run's tree.
type RLMAgent struct {
	// ID is "1" for the first agent, "1.2" for its second child, and so on.
	ID    string   `json:"id"`
	State RLMState `json:"state"`
	// Query and Answer are cut to their first 300 characters.
	Query        string `json:"query"`
	Answer       string `json:"answer,omitempty"`
	Error        string `json:"error,omitempty"`
	Model        string `json:"model"`
	ContextBytes int64  `json:"context_bytes"`
	// Sandbox is its own, unless it has Borrowed its waiting parent's because there was no room for another.
	Sandbox  string `json:"sandbox,omitempty"`
	Borrowed bool   `json:"borrowed,omitempty"`
	Turns    int    `json:"turns"`
	// RLMUsage counts its descendants too.
	RLMUsage
	StartedAt time.Time `json:"started_at"`
	// ReadyAt is when its REPL could take code.
	ReadyAt time.Time `json:"ready_at,omitzero"`
	EndedAt time.Time `json:"ended_at,omitzero"`
}

// RLMStep is one turn of an agent: what its model said, and what the code in that printed.
type RLMStep struct {
	Turn   int        `json:"turn"`
	Reply  string     `json:"reply"`
	Blocks []RLMBlock `json:"blocks"`
}

// RLMBlock is a block of code. One that has not ended has no EndedAt.
type RLMBlock struct {
	Code   string `json:"code"`
	Output string `json:"output"`
	Failed bool   `json:"failed,omitempty"`
	// Reset says that it took the REPL down, and the variables with it.
	Reset     bool      `json:"reset,omitempty"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}
