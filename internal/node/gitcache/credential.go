package gitcache

import (
	"context"
	"fmt"
	"net/url"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/node/gitcache/gitauth"
	"godel.dev/godel/pkg/api"
)

// Credential is a secret that opens a private repository.
type Credential struct {
	// Name is the secret's. What is fetched under one name is kept apart from all else.
	Name string
	// Value is a private key for SSH, or else a token or USER:TOKEN for HTTP and HTTPS.
	Value []byte
	// Allows reports whether the secret is bound to a host. Only plain HTTP is not encrypted.
	Allows func(host string, port uint16, encrypted bool) bool
}

// credential is a Credential that has been read.
type credential struct {
	name   string
	secret *gitauth.Secret
	allows func(host string, port uint16, encrypted bool) bool
	// fingerprint tells values apart. It is never stored.
	fingerprint string
}

func secretError(code api.Code, name string, cause error) error {
	return api.FieldErrorf(code, "repo_secret", "the secret %s %v", name, cause)
}

func (c *Credential) parse() (*credential, error) {
	if c == nil {
		return nil, nil
	}
	secret, err := gitauth.ParseSecret(c.Value)
	if err != nil {
		return nil, secretError(api.CodeInvalid, c.Name, err)
	}
	return &credential{name: c.Name, secret: secret, allows: c.Allows, fingerprint: digest(c.Value)}, nil
}

// with returns o as it is reached under c, which may be nil.
func (o origin) with(c *credential) (origin, error) {
	if o.credential = c; c == nil || api.IsLocalRepo(o.address) {
		return o, nil
	}
	server, err := gitauth.ParseServer(o.address)
	if err != nil {
		return o, repoError("%v", err)
	}
	o.login.Server = server
	if o.withheld = c.checkFor(server, o.address); o.withheld == nil {
		// The login supplies the URL's user, which is then only a name.
		o.login.Secret, o.secrets = c.secret, c.secret.Forms(server)
	}
	return o, nil
}

// checkFor says why the secret may not be used for an address.
func (c *credential) checkFor(server gitauth.Server, address string) error {
	if err := c.secret.Suits(server); err != nil {
		return secretError(api.CodeInvalid, c.name, err)
	}
	if parsed, err := url.Parse(address); err == nil {
		if _, hasPassword := parsed.User.Password(); hasPassword || parsed.RawQuery != "" {
			return api.Invalidf("repo_secret", "the secret %s cannot be used with a URL that has a password or a query", c.name)
		}
	}
	if c.allows != nil && c.allows(server.Host, server.Port, server.Encrypted()) {
		return nil
	}
	over, flag := "", ""
	if !server.Encrypted() {
		over, flag = " over plain HTTP", " --plain-http"
	}
	return api.FieldErrorf(api.CodeForbidden, "repo_secret",
		"the secret %[1]s may not go to %[2]s%[3]s: it must be bound to it with `godel secret set %[1]s --host %[2]s%[4]s`", c.name, server, over, flag)
}

// job names work on o, which callers share only if they have the same secret.
func (o origin) job(kind, subject string) string {
	name := kind + " " + o.address + "\x00" + subject
	if o.credential != nil {
		name += "\x00" + o.credential.fingerprint
	}
	return name
}

// confirmSubmodules asks the server of each submodule whether it may still be read, as the cache
// would otherwise outlast a secret's rights.
func (r *repository) confirmSubmodules(ctx context.Context, from origin, addresses []string) error {
	if from.credential == nil || len(addresses) == 0 {
		return nil
	}
	var subs []origin
	var asked []string
	for _, address := range addresses {
		sub, err := from.linked(address)
		if err != nil {
			return err
		}
		subs, asked = append(subs, sub), append(asked, fmt.Sprint(address, sub.withheld))
	}
	_, err := share(ctx, r.fetching, from.job("confirm", digest(asked)), func(ctx context.Context) (struct{}, error) {
		// An SSH server drops connections when more than ten are logging in.
		const atOnce = 8
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(atOnce)
		for _, sub := range subs {
			group.Go(func() error {
				if _, err := r.listRemote(ctx, sub, "HEAD"); err != nil {
					return fmt.Errorf("submodule %s: %s", sub.public, sub.redact(err))
				}
				return nil
			})
		}
		return struct{}{}, group.Wait()
	})
	return err
}
