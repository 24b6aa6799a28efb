package e2b

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

const maxPage = 100

// sortable is a time as text that sorts as it does.
func sortable(at time.Time) string { return at.UTC().Format("20060102150405.000000000") }

// page returns the part of items that the query asks for. A token is the key of the last item before,
// so a page neither skips nor repeats when others come and go.
func page[T any](c *call, items []T, key func(T) string, ascending bool) ([]T, error) {
	limit, err := strconv.Atoi(cmp.Or(c.query("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, api.Invalidf("limit", "must be from 1 to %d", maxPage)
	}
	after, err := base64.RawURLEncoding.DecodeString(c.query("nextToken"))
	if err != nil {
		return nil, api.Invalidf("nextToken", "is not one that this server gave")
	}
	compare := func(a, b string) int {
		if ascending {
			return cmp.Compare(a, b)
		}
		return cmp.Compare(b, a)
	}
	items = slices.DeleteFunc(items, func(item T) bool { return len(after) > 0 && compare(key(item), string(after)) <= 0 })
	slices.SortFunc(items, func(a, b T) int { return compare(key(a), key(b)) })
	if len(items) > limit {
		items = items[:limit]
		c.w.Header().Set(e2bwire.NextTokenHeader, base64.RawURLEncoding.EncodeToString([]byte(key(items[limit-1]))))
	}
	return append([]T{}, items...), nil
}

// filter returns whether the query selects a sandbox.
func (c *call) filter() (func(*e2bwire.Detail) bool, error) {
	pairs, err := url.ParseQuery(c.query("metadata"))
	metadata := map[string]string{}
	for key := range pairs {
		// Clients escape each key and value once more than the list of them needs.
		plainKey, keyErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(pairs.Get(key))
		metadata[plainKey], err = value, cmp.Or(err, keyErr, valueErr)
	}
	if err != nil {
		return nil, api.Invalidf("metadata", "must be KEY=VALUE pairs, escaped, with & between them")
	}
	var after time.Time
	if text := c.query("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, api.Invalidf("startedAfter", "must be an RFC 3339 time")
	}
	states := strings.FieldsFunc(strings.Join(c.r.URL.Query()["state"], ","), func(letter rune) bool { return letter == ',' })
	if slices.ContainsFunc(states, func(state string) bool { return state != e2bwire.Running && state != e2bwire.Paused }) {
		return nil, api.Invalidf("state", "must be running or paused")
	}
	template, _ := splitRef(c.query("template"))
	return func(detail *e2bwire.Detail) bool {
		for key, wanted := range metadata {
			if value, present := detail.Metadata[key]; !present || value != wanted {
				return false
			}
		}
		own, _ := splitRef(detail.TemplateID)
		return detail.State != "" && (len(states) == 0 || slices.Contains(states, detail.State)) &&
			!detail.StartedAt.Before(after) && cmp.Or(template, own) == own
	}, nil
}

func (c *call) list() error {
	selects, err := c.filter()
	if err != nil {
		return err
	}
	all, err := c.godel.List(c.ctx, api.Selector{Team: c.team()})
	if err != nil {
		return err
	}
	// The older route has only running sandboxes, and no pages.
	older, listed := c.r.URL.Path == "/sandboxes", []e2bwire.Detail{}
	for _, native := range all {
		if detail := describe(new(c.noted(native))); selects(&detail) && (!older || detail.State == e2bwire.Running) {
			listed = append(listed, detail)
		}
	}
	if !older {
		key := func(detail e2bwire.Detail) string { return sortable(detail.StartedAt) + detail.SandboxID }
		if listed, err = page(c, listed, key, c.query("order") == "asc"); err != nil {
			return err
		}
	}
	return c.reply(http.StatusOK, listed)
}
