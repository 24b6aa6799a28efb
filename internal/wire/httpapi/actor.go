package httpapi

import (
	"net/http"
	"net/url"
)

const actorHeader = "Godel-Actor"

// SetActor tells a node for which member the gateway calls.
func SetActor(r *http.Request, member string) { r.Header.Set(actorHeader, url.PathEscape(member)) }

// Actor is that member. Only a node may believe it, since only gateways have its token.
func Actor(r *http.Request) string {
	member, _ := url.PathUnescape(r.Header.Get(actorHeader))
	return member
}

// HibernatedField is the field of a node's refusal to wake a sandbox for a viewer.
const HibernatedField = "hibernated"

const viewerHeader = "Godel-Viewer"

// SetForViewer tells a node that the gateway calls for a viewer.
func SetForViewer(r *http.Request) { r.Header.Set(viewerHeader, "true") }

// IsForViewer reports whether it has.
func IsForViewer(r *http.Request) bool { return r.Header.Get(viewerHeader) != "" }
