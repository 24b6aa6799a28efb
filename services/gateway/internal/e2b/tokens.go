package e2b

import (
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/gateway/internal/signed"
)

// purpose keeps a token of one kind from serving as another.
type purpose string

const (
	forEnvd    purpose = "envd"
	forTraffic purpose = "traffic"
	forVolume  purpose = "volume"
	forUpload  purpose = "upload"
	// These are for digests and keys.
	forAddress  purpose = "address"
	forVariable purpose = "variable"
	forValue    purpose = "value"
)

func (s *Server) signerFor(kind purpose) signed.Signer {
	return signed.Signer{Key: s.Key, Purpose: "e2b/v1/" + string(kind), Hex: true}
}

// mint makes a token that acts as bearer, but only on subject. It is the same each time, as clients
// expect, and ends with the bearer's own.
func (s *Server) mint(kind purpose, subject, bearer string) string {
	return s.signerFor(kind).Sign(subject + "." + bearer)
}

// redeem makes the call act as the token's bearer, and returns its subject.
func (c *call) redeem(kind purpose, token string) (subject string, err error) {
	payload, valid := c.signerFor(kind).Verify(token)
	if !valid {
		return "", api.Errorf(api.CodeUnauthenticated, "the access token is missing or wrong")
	}
	subject, bearer, _ := strings.Cut(payload, ".")
	caller, err := c.Host.Bearer(c.ctx, bearer)
	if err != nil {
		return subject, err
	}
	c.actAs(caller)
	return subject, nil
}

// signer returns the access token with which a URL was signed. Such a URL names no sandbox, so each is tried.
func (c *call) signer(operation string) (string, error) {
	query := c.r.URL.Query()
	path, user, expiration := query.Get("path"), query.Get("username"), query.Get("signature_expiration")
	if seconds, err := strconv.ParseInt(expiration, 10, 64); expiration != "" && (err != nil || seconds < time.Now().Unix()) {
		return "", api.Errorf(api.CodeUnauthenticated, "the signature has expired")
	}
	if len(path)+len(user)+len(expiration) > 2*api.MaxPathSize {
		return "", api.Invalidf("path", "has more than %d bytes", api.MaxPathSize)
	}
	c.searching.Lock()
	defer c.searching.Unlock()
	for sandbox, bearers := range c.Host.Bearers() {
		for _, bearer := range bearers {
			token := c.mint(forEnvd, sandbox, bearer)
			if httpapi.SameToken(query.Get("signature"), e2bwire.Signature(path, operation, user, token, expiration)) {
				return token, nil
			}
		}
	}
	return "", api.Errorf(api.CodeUnauthenticated, "the signature is wrong, or its sandbox has ended")
}
