// Package gcs is a gocloud.dev/blob driver for Google Cloud Storage, over its JSON API.
//
// gocloud's own driver uses Google's client, which brings Envoy's xDS types and Cloud Monitoring with
// it: some 300,000 lines to compile, for six kinds of request. Credentials are left to golang.org/x/oauth2.
//
// As with Google's client, a request is repeated until its context ends if that is safe: reads, listings
// and writes with IfNotExist. Other writes, copies and deletes are tried once. URLs cannot be signed.
package gcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"

	"gocloud.dev/blob"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
)

const scope = "https://www.googleapis.com/auth/cloud-platform"

// Opener opens gs://BUCKET with the application default credentials, or with none after ?anonymous=true.
// ?universe_domain= names a cloud other than googleapis.com. With STORAGE_EMULATOR_HOST set, every bucket
// is on that server.
type Opener struct {
	mutex sync.Mutex
	// credentials are kept by universe domain, so that buckets share a token.
	credentials map[string]*google.Credentials
}

// OpenBucketURL implements blob.BucketURLOpener.
func (o *Opener) OpenBucketURL(ctx context.Context, location *url.URL) (*blob.Bucket, error) {
	if location.Host == "" {
		return nil, errors.New("a gs:// URL needs the name of a bucket")
	}
	query := location.Query()
	for name := range query {
		if name != "anonymous" && name != "universe_domain" {
			return nil, fmt.Errorf("a gs:// URL has no parameter %q", name)
		}
	}
	anonymous, err := strconv.ParseBool(cmp.Or(query.Get("anonymous"), "false"))
	if err != nil {
		return nil, fmt.Errorf("the parameter anonymous is %q, and neither true nor false", query.Get("anonymous"))
	}
	client, server, err := o.connect(ctx, query.Get("universe_domain"), anonymous)
	if err != nil {
		return nil, err
	}
	return blob.NewBucket(&bucket{client: client, server: server, name: location.Host}), nil
}

// connect returns a client, and the URL of the server that it is for.
func (o *Opener) connect(ctx context.Context, universe string, anonymous bool) (*http.Client, string, error) {
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		return http.DefaultClient, strings.TrimSuffix(emulator, "/"), nil
	}
	if anonymous {
		return http.DefaultClient, "https://storage." + cmp.Or(universe, "googleapis.com"), nil
	}
	credentials, err := o.findCredentials(ctx, universe)
	if err != nil {
		return nil, "", err
	}
	// A metadata server that cannot say which universe it is in is taken to be in Google's own.
	if found, err := credentials.GetUniverseDomain(); err == nil {
		universe = found
	}
	return &http.Client{Transport: &oauth2.Transport{Source: credentials.TokenSource}}, "https://storage." + cmp.Or(universe, "googleapis.com"), nil
}

func (o *Opener) findCredentials(ctx context.Context, universe string) (*google.Credentials, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if known := o.credentials[universe]; known != nil {
		return known, nil
	}
	// Credentials keep the context, to renew their token with.
	found, err := google.FindDefaultCredentialsWithParams(context.WithoutCancel(ctx), google.CredentialsParams{Scopes: []string{scope}, UniverseDomain: universe})
	if err != nil {
		return nil, err
	}
	if o.credentials == nil {
		o.credentials = map[string]*google.Credentials{}
	}
	o.credentials[universe] = found
	return found, nil
}
