package api

import "strings"

// Selector picks sandboxes. Its zero value picks all that have not ended.
type Selector struct {
	Team string
	// Labels must all match. Each is KEY=VALUE, or KEY for any value.
	Labels []string
	// All includes sandboxes that have ended.
	All bool
	// Latest leaves out the attempts that have been retried, so that each task is there once.
	Latest bool
	// Failed picks only those that have failed, and have not been retried.
	Failed bool
}

// Counts says how far some sandboxes are. Running are all between the queue and their end.
type Counts struct {
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
}

// Add counts one more.
func (c *Counts) Add(sandbox *Sandbox) {
	switch {
	case sandbox.Failed:
		c.Failed++
	case sandbox.State.Ended():
		c.Succeeded++
	case sandbox.State == Queued:
		c.Queued++
	default:
		c.Running++
	}
}

// Matches reports whether the selector picks the sandbox.
func (s Selector) Matches(sandbox *Sandbox) bool {
	if (s.Team != "" && s.Team != sandbox.Team) || (!s.All && !s.Failed && sandbox.State.Ended()) ||
		(s.Failed && !sandbox.Failed) || ((s.Latest || s.Failed) && sandbox.RetriedAs != "") {
		return false
	}
	for _, label := range s.Labels {
		key, wanted, hasValue := strings.Cut(label, "=")
		if value, present := sandbox.Labels[key]; !present || (hasValue && value != wanted) {
			return false
		}
	}
	return true
}
