package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/gateway/internal/signed"
)

// kind is what a pass is for. It is signed too, so that neither kind stands in for the other.
type kind struct {
	name    string
	life    time.Duration
	refusal error
}

var (
	// A ticket travels in a link, and so ends up in the browser's history.
	ticket  = kind{"ticket", 2 * time.Minute, api.Errorf(api.CodeUnauthenticated, "the link was used already or has expired; `godel console` makes a new one")}
	session = kind{"session", 12 * time.Hour, api.Errorf(api.CodeUnauthenticated, "the session has ended, or its token has")}
)

// pass is what a ticket or a session says. It holds only while the caller's own token does.
type pass struct {
	ID      string     `json:"i"`
	Expires int64      `json:"e"`
	Caller  api.Caller `json:"c"`
}

func (s *Server) signer(k kind) signed.Signer {
	return signed.Signer{Key: s.Key, Purpose: "console/v1/" + k.name}
}

func (s *Server) issue(k kind, caller api.Caller) (text string, expires time.Time, err error) {
	expires = s.now().Add(k.life).Truncate(time.Second).UTC()
	text, err = s.signer(k).SignJSON(pass{rand.Text(), expires.Unix(), caller})
	return text, expires, err
}

func (s *Server) read(ctx context.Context, k kind, text string) (p pass, err error) {
	if !s.signer(k).VerifyJSON(text, &p) || s.now().Unix() >= p.Expires || !s.InForce(ctx, p.Caller.Token) {
		return p, k.refusal
	}
	switch _, err := os.Stat(s.mark(p)); {
	case err == nil:
		return p, k.refusal
	case !errors.Is(err, fs.ErrNotExist):
		return p, err
	}
	return p, nil
}

// mark is the empty file that says that a pass is used up.
func (s *Server) mark(p pass) string {
	return filepath.Join(s.Dir, fmt.Sprintf("v1-%s-%d", p.ID, p.Expires))
}

// consume succeeds once for each pass, on whichever replica.
func (s *Server) consume(k kind, p pass) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	s.forgetExpired()
	file, err := os.OpenFile(s.mark(p), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return k.refusal
	} else if err != nil {
		return err
	}
	return file.Close()
}

// forgetExpired waits an hour longer, for a replica whose clock is behind.
func (s *Server) forgetExpired() {
	marks, _ := os.ReadDir(s.Dir)
	for _, mark := range marks {
		name := mark.Name()
		if expires, err := strconv.ParseInt(name[strings.LastIndex(name, "-")+1:], 10, 64); err == nil && s.now().Sub(time.Unix(expires, 0)) > time.Hour {
			_ = os.Remove(filepath.Join(s.Dir, name))
		}
	}
}

// Link returns a link that signs one browser in as the caller.
func (s *Server) Link(caller api.Caller) (api.ConsoleLink, error) {
	text, expires, err := s.issue(ticket, caller)
	return api.ConsoleLink{Path: signInPage + "#" + text, ExpiresAt: expires}, err
}

// signIn trades a ticket, or a token that was typed in, for a session.
func (s *Server) signIn(w http.ResponseWriter, r *http.Request) error {
	var proof struct {
		Ticket string `json:"ticket"`
		Token  string `json:"token"`
	}
	if err := httpapi.ReadJSON(r, &proof); err != nil {
		return err
	}
	var caller api.Caller
	var err error
	if proof.Ticket == "" {
		caller, err = s.Authenticate(r.Context(), proof.Token)
	} else {
		caller, err = s.redeem(r.Context(), proof.Ticket)
	}
	if err != nil {
		return err
	}
	text, _, err := s.issue(session, caller)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusCreated, map[string]string{"session": text})
}

func (s *Server) redeem(ctx context.Context, text string) (api.Caller, error) {
	p, err := s.read(ctx, ticket, text)
	if err != nil {
		return p.Caller, err
	}
	return p.Caller, s.consume(ticket, p)
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request) error {
	p, err := s.sessionOf(r)
	if err != nil {
		return err
	}
	if err := s.consume(session, p); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Server) sessionOf(r *http.Request) (pass, error) {
	return s.read(r.Context(), session, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}
