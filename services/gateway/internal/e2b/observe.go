package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// number reads a query parameter.
func (c *call) number(name string, absent int64) (int64, error) {
	if c.query(name) == "" {
		return absent, nil
	}
	number, err := strconv.ParseInt(c.query(name), 10, 64)
	if err != nil || number < 0 {
		return 0, api.Invalidf(name, "%.40q is not a whole number", c.query(name))
	}
	return number, nil
}

func (c *call) metrics() error {
	s := &c.sandbox
	start, startErr := c.number("start", 0)
	end, endErr := c.number("end", never.Unix())
	samples, err := c.godel.Metrics(c.ctx, s.ID)
	if err = cmp.Or(startErr, endErr, err); err != nil {
		return err
	}
	metrics, before := []e2bwire.Metric{}, api.Sample{Time: s.StartedAt}
	for _, sample := range samples {
		offered := max(sample.Time.Sub(before.Time).Seconds(), 0.001) * float64(s.Resources.CPU) / float64(api.Core)
		// Clients round the bounds to the nearest second.
		if at := sample.Time.Round(time.Second).Unix(); start <= at && at <= end {
			metrics = append(metrics, e2bwire.Metric{
				Timestamp: sample.Time, TimestampUnix: sample.Time.Unix(), CPUCount: cores(s.Resources.CPU),
				CPUUsedPct: min(max(100*(sample.CPUSeconds-before.CPUSeconds)/offered, 0), 100),
				MemUsed:    sample.MemoryBytes, MemCache: sample.CacheBytes, MemTotal: int64(s.Resources.Memory),
				DiskUsed: sample.DiskBytes, DiskTotal: int64(s.Resources.Disk),
			})
		}
		before = sample
	}
	return c.reply(http.StatusOK, metrics)
}

// logs are the facts about a sandbox, also after its end.
func (c *call) logs() error {
	start, startErr := c.number("start", 0)
	s, err := c.godel.Get(c.ctx, cmp.Or(nativeID(c.r.PathValue("sandbox")), "-"))
	if err = cmp.Or(startErr, err); err != nil {
		return err
	}
	type line struct {
		Timestamp time.Time `json:"timestamp"`
		Line      string    `json:"line"`
	}
	lines, entries, from := []line{}, []e2bwire.LogEntry{}, time.UnixMilli(max(start, s.CreatedAt.UnixMilli()))
	options := client.EventOptions{Team: s.Team, Sandbox: s.ID, Since: from.Add(-time.Second).Format(time.RFC3339)}
	if err := c.godel.Events(c.ctx, options, func(fact api.Event) error {
		if fact.Time.Before(from) {
			return nil
		}
		shown := struct {
			Level    string     `json:"level"`
			Logger   string     `json:"logger"`
			Message  string     `json:"message"`
			Command  []string   `json:"command,omitempty"`
			ExitCode *int       `json:"exit_code,omitempty"`
			Reason   string     `json:"reason,omitempty"`
			Error    *api.Error `json:"error,omitempty"`
		}{}
		// A fact need not have any of these.
		_ = json.Unmarshal(fact.Data, &shown)
		name := strings.TrimSuffix(strings.TrimPrefix(fact.Type, "dev.godel."), ".v1")
		shown.Level, shown.Message = "info", strings.TrimSpace(name+" "+shown.Message)
		if shown.Logger, _, _ = strings.Cut(name, "."); shown.Error != nil {
			shown.Level = "error"
		}
		encoded, err := json.Marshal(shown)
		lines = append(lines, line{fact.Time, string(encoded)})
		entries = append(entries, e2bwire.LogEntry{Timestamp: fact.Time, Level: shown.Level, Message: shown.Message})
		return err
	}); err != nil {
		return err
	}
	return c.reply(http.StatusOK, map[string]any{"logs": lines, "logEntries": entries})
}
