package api

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Validate returns an *Error that names the first field at fault.
func (r *RLM) Validate() error {
	worker := r.Worker("")
	switch _, labelled := r.Label[RLMLabel]; {
	case strings.TrimSpace(r.Query) == "":
		return Invalidf("query", "is empty")
	case len(r.Query) > int(MaxQuerySize):
		return FieldErrorf(CodeTooLarge, "query", "has %d bytes and the limit is %s; long input belongs in the context", len(r.Query), MaxQuerySize)
	case !utf8.ValidString(r.Query):
		return Invalidf("query", "is not UTF-8")
	case !utf8.ValidString(r.Text):
		return Invalidf("text", "is not UTF-8")
	case r.Context != "" && r.Text != "":
		return Invalidf("text", "give either context or text")
	case r.Context != "" && !path.IsAbs(r.Context) && !IsBucketURL(r.Context):
		return Invalidf("context", "%.200q is neither an absolute path nor a URL like s3://bucket/prefix/ or gs://bucket/object", r.Context)
	case r.Isolation == IsolationNone:
		return Invalidf("isolation", "a model's code is never run unconfined")
	case labelled:
		return Invalidf("label", "%s is set by the service", RLMLabel)
	case r.ConfirmAbove < 0:
		return Invalidf("confirm_above", "must not be negative")
	}
	return firstError(validateLine("context", r.Context, MaxPathSize), validateLine("model", r.Model, MaxNameSize),
		validateLine("sub_model", r.SubModel, MaxNameSize), r.validate(), worker.Validate())
}

func (l RLMLimits) validate() error {
	const day = Duration(24 * time.Hour)
	switch {
	case l.Timeout < 0 || l.Timeout > day:
		return Invalidf("timeout", "%s is not between 0 and a day", l.Timeout)
	case l.BlockTimeout < 0 || l.BlockTimeout > day:
		return Invalidf("block_timeout", "%s is not between 0 and a day", l.BlockTimeout)
	case l.Budget < 0 || l.Budget > 100_000*Dollar:
		return Invalidf("budget", "%s is not between 0 and 100000 dollars", l.Budget)
	case l.CallBudget < 0:
		return Invalidf("call_budget", "must not be negative")
	}
	return firstError(upTo("max_depth", l.MaxDepth, 100), upTo("max_breadth", l.MaxBreadth, 10_000), upTo("max_calls", l.MaxCalls, 100_000), upTo("max_turns", l.MaxTurns, 1000))
}

// WithDefaults returns l with each zero limit taken from DefaultRLMLimits.
func (l RLMLimits) WithDefaults() RLMLimits {
	d := DefaultRLMLimits
	return RLMLimits{
		cmp.Or(l.MaxDepth, d.MaxDepth), cmp.Or(l.MaxBreadth, d.MaxBreadth), cmp.Or(l.MaxCalls, d.MaxCalls), cmp.Or(l.MaxTurns, d.MaxTurns),
		cmp.Or(l.Timeout, d.Timeout), cmp.Or(l.BlockTimeout, d.BlockTimeout), cmp.Or(l.CallBudget, d.CallBudget), cmp.Or(l.Budget, d.Budget),
	}
}

// Worker is the request for a sandbox of the run with that id.
func (r *RLM) Worker(id string) Spawn {
	labels := map[string]string{RLMLabel: id}
	maps.Copy(labels, r.Label)
	return Spawn{
		Template: r.Template, Backend: r.Backend, Isolation: r.Isolation, Resources: r.Resources, Allow: r.Allow, Volume: r.Volume, Label: labels,
		Ephemeral: true,
	}
}

// IsBucketURL reports whether text begins as s3://BUCKET or gs://BUCKET does.
func IsBucketURL(text string) bool {
	scheme, rest, _ := strings.Cut(text, "://")
	return (scheme == "s3" || scheme == "gs") && rest != "" && !strings.ContainsAny(rest[:1], "/?")
}

// GrantedBucket returns a context's URL with the options of the grant that it lies under.
func (t *Team) GrantedBucket(context string) (string, error) {
	// Options could send the service's credentials to another server, and a server could read dots as a way out.
	if strings.Contains(context, "?") || slices.ContainsFunc(strings.Split(context, "/"), func(part string) bool { return part == ".." }) {
		return "", FieldErrorf(CodeForbidden, "context", "a URL can have no ? and no .. here; options belong in the team's buckets")
	}
	for _, grant := range t.Buckets {
		if prefix, _, _ := strings.Cut(grant, "?"); continues(context, strings.TrimSuffix(prefix, "/")) {
			return context + grant[len(prefix):], nil
		}
	}
	return "", FieldErrorf(CodeForbidden, "context", "%.200s is not under one of the team's buckets", context)
}

func (t *Team) validateBuckets() error {
	for _, grant := range t.Buckets {
		if validateLine("buckets", grant, MaxPathSize) != nil || !IsBucketURL(grant) || strings.Contains(grant, "*") {
			return Invalidf("buckets", "%.80q is not the start of a URL like s3://bucket/prefix or gs://bucket", grant)
		}
	}
	return nil
}
