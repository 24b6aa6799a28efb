package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/wire/httpupgrade"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/gateway/internal/signed"
)

// previewName is that of the query parameter that brings a token, and of the cookie that keeps it.
const previewName = "godel_preview"

// grant is what a preview's token says. The link works only while its maker's own token does.
type grant struct {
	Sandbox string     `json:"s"`
	Port    uint16     `json:"p"`
	Expires int64      `json:"e"`
	Maker   api.Caller `json:"m"`
}

func (g *gateway) previewSigner() signed.Signer {
	return signed.Signer{Key: g.Token, Purpose: "preview/v1"}
}

func (g *gateway) readGrant(token string) (granted grant, valid bool) {
	if !g.previewSigner().VerifyJSON(token, &granted) {
		return granted, false
	}
	return granted, time.Now().Unix() < granted.Expires && g.inForce(granted.Maker.Token)
}

// previewOrigin gives each port of each sandbox an origin of its own, apart from the API's.
func (g *gateway) previewOrigin(granted grant) url.URL {
	return url.URL{Scheme: g.PreviewURL.Scheme, Host: fmt.Sprintf("%d-%s.%s", granted.Port, granted.Sandbox, g.PreviewURL.Host)}
}

func (g *gateway) createPreview(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), exists)
	port, portErr := httpupgrade.Port(r)
	if err = cmp.Or(err, portErr); err != nil {
		return err
	}
	ttl, err := api.ParseDuration(cmp.Or(r.URL.Query().Get("ttl"), api.DefaultPreviewTTL.String()))
	switch {
	case err != nil || ttl <= 0 || ttl > api.MaxPreviewTTL:
		return api.Invalidf("ttl", "must be a duration of up to %s", api.MaxPreviewTTL)
	case hasEnded(sandbox):
		return notRunning(sandbox)
	case g.PreviewListener == nil:
		return api.Errorf(api.CodeUnsupported, "this gateway serves no previews")
	}
	granted := grant{sandbox.ID, port, time.Now().Add(time.Duration(ttl) + time.Second - 1).Unix(), callerOf(r)}
	token, err := g.previewSigner().SignJSON(granted)
	if err != nil {
		return err
	}
	link := g.previewOrigin(granted)
	link.Path, link.RawQuery = "/", previewName+"="+token
	return httpapi.WriteJSON(w, http.StatusCreated, api.Preview{URL: link.String(), Token: token, ExpiresAt: time.Unix(granted.Expires, 0).UTC()})
}

// admitPreview finds the request's token, and takes every trace of it out of the request.
func (g *gateway) admitPreview(w http.ResponseWriter, r *http.Request) (granted grant, fromLink bool, err error) {
	inHeader, inLink, inCookie := r.Header.Get(api.PreviewHeader), r.URL.Query().Get(previewName), ""
	if cookie, err := r.Cookie(previewName); err == nil {
		inCookie = cookie.Value
	}
	granted, valid := g.readGrant(cmp.Or(inHeader, inLink, inCookie))
	own := g.previewOrigin(granted)
	// Other previews are of the same site, so a browser would send the cookie on their pages' requests.
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	foreign := cmp.Or(origin, own.String()) != own.String() || (site == "same-site" && r.Header.Get("Sec-Fetch-Dest") != "document")
	switch {
	case !valid || (inHeader == "" && !strings.EqualFold(r.Host, own.Host)):
		return granted, false, api.Errorf(api.CodeUnauthenticated, "the preview's link is missing, wrong or expired; `godel port --preview` makes a new one")
	case inHeader+inLink == "" && foreign:
		return granted, false, api.Errorf(api.CodeForbidden, "a preview answers only its own pages")
	case inHeader == "" && inLink != "":
		http.SetCookie(w, &http.Cookie{
			Name: previewName, Value: inLink, Path: "/", Expires: time.Unix(granted.Expires, 0),
			HttpOnly: true, Secure: own.Scheme == "https", SameSite: http.SameSiteLaxMode,
		})
	}
	r.Header.Del(api.PreviewHeader)
	r.URL.RawQuery = withoutToken(r.URL.RawQuery, "&")
	if cookies := withoutToken(strings.Join(r.Header.Values("Cookie"), "; "), ";"); cookies != "" {
		r.Header.Set("Cookie", strings.TrimSpace(cookies))
	} else {
		r.Header.Del("Cookie")
	}
	return granted, inLink != "", nil
}

// withoutToken leaves the other pairs exactly as they are.
func withoutToken(pairs, separator string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(pairs, separator), isToken), separator)
}

func isToken(pair string) bool { return strings.HasPrefix(strings.TrimSpace(pair), previewName+"=") }

// previews is the handler of the preview listener.
func (g *gateway) previews(ports portProxy) http.Handler {
	return httpapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
		r = r.Clone(r.Context())
		granted, fromLink, err := g.admitPreview(w, r)
		if err != nil {
			return err
		}
		if err := g.throttle(granted.Maker); err != nil {
			return err
		}
		if fromLink && r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Method == http.MethodGet {
			// This takes the token out of the address bar, and so out of Referer headers.
			own := g.previewOrigin(granted)
			http.Redirect(w, r, own.String()+r.URL.RequestURI(), http.StatusSeeOther)
			return nil
		}
		ctx, cancel := context.WithDeadline(context.WithValue(r.Context(), callerKey{}, granted.Maker), time.Unix(granted.Expires, 0))
		defer cancel()
		go g.endWithToken(ctx, granted.Maker.Token, cancel)
		// The page's own parameters and headers mean nothing to Godel.
		own, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
		sandbox, err := g.running(own, granted.Sandbox)
		if err != nil {
			return err
		}
		return ports.serve(w, r.WithContext(ctx), sandbox, granted.Port)
	})
}

// keepCookiesHome drops the cookies that would reach other previews, or replace the token's.
func keepCookiesHome(response *http.Response) error {
	response.Header["Set-Cookie"] = slices.DeleteFunc(response.Header["Set-Cookie"], func(line string) bool {
		cookie, err := http.ParseSetCookie(line)
		return isToken(line) || (err == nil && cookie.Domain != "")
	})
	return nil
}
