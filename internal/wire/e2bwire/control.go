// Package e2bwire is E2B's API as it travels, for the gateway that serves it and the driver that calls it.
//
// There are two planes. The control plane is JSON over HTTP. The daemon in each sandbox, envd, speaks
// the Connect protocol, here in its JSON form only, and plain HTTP for the contents of files.
package e2bwire

import (
	"encoding/json"
	"time"
)

// The headers.
const (
	KeyHeader          = "X-Api-Key"
	AccessTokenHeader  = "X-Access-Token"
	TrafficTokenHeader = "E2b-Traffic-Access-Token"
	SandboxHeader      = "E2b-Sandbox-Id"
	PortHeader         = "E2b-Sandbox-Port"
	NextTokenHeader    = "X-Next-Token"
)

// The states of a sandbox.
const (
	Running = "running"
	Paused  = "paused"
)

// AllTraffic is the range that stands for every destination.
const AllTraffic = "0.0.0.0/0"

// Error is the body of a failure, but for envd's Connect calls.
type Error struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	ErrorCode string `json:"error_code,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// NewSandbox asks for a sandbox. Timeouts are in seconds everywhere.
type NewSandbox struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *int              `json:"timeout,omitempty"`
	Metadata        map[string]string `json:"metadata,omitempty"`
	EnvVars         map[string]string `json:"envVars,omitempty"`
	Internet        *bool             `json:"allow_internet_access,omitempty"`
	Network         Network           `json:"network,omitzero"`
	AutoPause       bool              `json:"autoPause,omitempty"`
	AutoPauseMemory *bool             `json:"autoPauseMemory,omitempty"`
	AutoResume      Switch            `json:"autoResume,omitzero"`
	VolumeMounts    []VolumeMount     `json:"volumeMounts,omitempty"`
	MCP             map[string]any    `json:"mcp,omitempty"`
	IAM             map[string]any    `json:"iam,omitempty"`
}

// Switch is a setting that is on or off.
type Switch struct {
	Enabled bool `json:"enabled"`
}

// VolumeMount shows a volume.
type VolumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// Egress is what a sandbox may reach. AllowOut outweighs DenyOut.
type Egress struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	// Rules are by host, and allow nothing.
	Rules      map[string][]Rule `json:"rules,omitempty"`
	DNSServers []string          `json:"dnsServers,omitempty"`
	Proxy      map[string]any    `json:"egressProxy,omitempty"`
}

// Rule changes the requests to a host.
type Rule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// Network adds what reaches a sandbox.
type Network struct {
	Egress
	AllowPublicTraffic *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

// Sandbox is how to reach one.
type Sandbox struct {
	SandboxID    string `json:"sandboxID"`
	TemplateID   string `json:"templateID"`
	Alias        string `json:"alias,omitempty"`
	ClientID     string `json:"clientID"`
	EnvdVersion  string `json:"envdVersion"`
	AccessToken  string `json:"envdAccessToken,omitempty"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
	Domain       string `json:"domain,omitempty"`
}

// Detail describes a sandbox. A list leaves out what follows VolumeMounts.
type Detail struct {
	Sandbox
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	State        string            `json:"state"`
	CPUCount     int               `json:"cpuCount"`
	MemoryMB     int               `json:"memoryMB"`
	DiskSizeMB   int               `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts []VolumeMount     `json:"volumeMounts,omitempty"`
	Internet     *bool             `json:"allowInternetAccess,omitempty"`
	Network      *Network          `json:"network,omitempty"`
	Lifecycle    *Lifecycle        `json:"lifecycle,omitempty"`
}

// Lifecycle says what the end of the timeout does, "kill" or "pause", and whether traffic undoes a pause.
type Lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// Change is the body of the calls about one sandbox, each of which reads its own fields.
type Change struct {
	Timeout *int   `json:"timeout,omitempty"`
	Memory  *bool  `json:"memory,omitempty"`
	Name    string `json:"name,omitempty"`
	Count   *int   `json:"count,omitempty"`
}

// Snapshot has an id that serves as a template's.
type Snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

// Metric is one sample, in bytes.
type Metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// NewTemplate opens a build.
type NewTemplate struct {
	Name string `json:"name"`
	// Alias is what older clients send for Name.
	Alias         string   `json:"alias,omitempty"`
	Tags          []string `json:"tags,omitempty"`
	CPUCount      int      `json:"cpuCount,omitempty"`
	MemoryMB      int      `json:"memoryMB,omitempty"`
	MinFreeDiskMB int      `json:"minFreeDiskMb,omitempty"`
}

// Template describes one, with its latest build.
type Template struct {
	TemplateID  string    `json:"templateID"`
	BuildID     string    `json:"buildID"`
	Names       []string  `json:"names"`
	Aliases     []string  `json:"aliases"`
	Tags        []string  `json:"tags"`
	Public      bool      `json:"public"`
	CPUCount    int       `json:"cpuCount"`
	MemoryMB    int       `json:"memoryMB"`
	DiskSizeMB  int       `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
	BuildStatus string    `json:"buildStatus"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
}

// Build starts the build that NewTemplate opened.
type Build struct {
	FromImage    string          `json:"fromImage,omitempty"`
	FromTemplate string          `json:"fromTemplate,omitempty"`
	Registry     json.RawMessage `json:"fromImageRegistry,omitempty"`
	StartCmd     string          `json:"startCmd,omitempty"`
	ReadyCmd     string          `json:"readyCmd,omitempty"`
	Force        bool            `json:"force"`
	Steps        []Step          `json:"steps"`
}

// Step is COPY, RUN, ENV, WORKDIR or USER.
type Step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
	Force     bool     `json:"force"`
}

// The statuses of a build.
const (
	BuildWaiting  = "waiting"
	BuildBuilding = "building"
	BuildReady    = "ready"
	BuildFailed   = "error"
)

// BuildStatus has the log from the offset that was asked for.
type BuildStatus struct {
	TemplateID string       `json:"templateID"`
	BuildID    string       `json:"buildID"`
	Status     string       `json:"status"`
	Logs       []string     `json:"logs"`
	LogEntries []LogEntry   `json:"logEntries"`
	Reason     *BuildReason `json:"reason,omitempty"`
}

// BuildReason is why a build failed.
type BuildReason struct {
	Message string `json:"message"`
}

// LogEntry is a line of a build's or a sandbox's log.
type LogEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}
