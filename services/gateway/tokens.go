package gateway

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// ownStream is the team whose request stream takes a caller's requests that are about no team.
func ownStream(r *http.Request) string { return cmp.Or(callerOf(r).Team, api.DefaultTeam) }

func (g *gateway) createToken(w http.ResponseWriter, r *http.Request) error {
	var wanted api.NewToken
	if err := httpapi.ReadJSON(r, &wanted); err != nil {
		return err
	}
	var secret string
	if wanted.Hash == "" {
		// Only the hash goes on the bus. A repeat of the call by the same caller works out the same
		// token again, which nobody else can.
		r.Header.Set("Idempotency-Key", cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text()))
		mac := hmac.New(sha256.New, []byte(g.Token))
		fmt.Fprintf(mac, "%q %q", r.Header.Get("Authorization"), r.Header.Get("Idempotency-Key"))
		secret = fmt.Sprintf("godeltk_%x", mac.Sum(nil)[:24])
		wanted.Hash = tenancy.Hash(secret)
	}
	data, err := api.Marshal(wanted)
	if err != nil {
		return err
	}
	if _, err := ask(g, r, ownStream(r), events.TokenRequest, "", data); err != nil {
		return err
	}
	token := g.view.token(tenancy.TokenID(wanted.Hash))
	token.Secret = secret
	return httpapi.WriteJSON(w, http.StatusCreated, token)
}

func (v *view) token(id string) api.Token {
	return read(v, func(k known) api.Token { return k.Directory.Tokens[id].Token })
}

func (g *gateway) revokeToken(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	// What is not an id may be a token, which must stay out of the log.
	if err := g.view.CatchUp(r.Context()); err != nil || g.view.token(id).Token == "" {
		return cmp.Or[error](err, api.FieldErrorf(api.CodeNotFound, "id", "there is no token with the id %.24q", id))
	}
	if _, err := ask(g, r, ownStream(r), events.RevokeRequest, id, nil); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, g.view.token(id))
}

func (g *gateway) listTokens(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	tokens := read(g.view, func(k known) []api.Token {
		tokens := []api.Token{}
		for _, record := range k.Directory.Tokens {
			if (team == "" || record.Team == team) && k.Directory.MayManage(callerOf(r), record.Token) {
				// A token ends with any that it came from.
				for id := record.Parent; id != "" && record.RevokedAt.IsZero(); id = k.Directory.Tokens[id].Parent {
					record.RevokedAt = k.Directory.Tokens[id].RevokedAt
				}
				tokens = append(tokens, record.Token)
			}
		}
		return tokens
	})
	slices.SortFunc(tokens, func(a, b api.Token) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.Token, b.Token))
	})
	return httpapi.WriteJSON(w, http.StatusOK, tokens)
}
