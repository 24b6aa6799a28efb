package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"godel.dev/godel/internal/base/version"
)

// maxSkew is how far the server's clock may be from ours before requests are signed by the server's.
const maxSkew = 4 * time.Minute

// S3 alone of Amazon's services signs a path as it is sent.
var signer = v4.NewSigner(func(options *v4.SignerOptions) { options.DisableURIPathEscaping = true })

func escapePath(path string) string { return httpbinding.EscapePath(path, false) }

// request is about an object, or without a key about the bucket.
type request struct {
	method, key string
	query       url.Values
	header      http.Header
	body        []byte
}

// reply is an answer that is no error. Whoever gets it from send closes its body.
type reply struct {
	header http.Header
	body   io.ReadCloser
	// length is that of the body, or -1 if it is not known.
	length int64
}

// apiError is an error that the server answered with. The SDK's retryer goes by its methods.
type apiError struct {
	XMLName       xml.Name `xml:"Error"`
	Code, Message string
	status        int
	// skewed says that the request was signed with a time that the server does not accept.
	skewed bool
}

func (e *apiError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("S3 answered %d %s: %.500s", e.status, e.Code, e.Message), ": ")
}

func (e *apiError) ErrorCode() string   { return e.Code }
func (e *apiError) HTTPStatusCode() int { return e.status }

// send makes one attempt. A status of 300 or more is an *apiError.
func (b *bucket) send(ctx context.Context, r request) (reply, error) {
	location := b.url
	if r.key != "" {
		location += "/" + escapePath(r.key)
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, location, bytes.NewReader(r.body))
	if err != nil {
		return reply{}, err
	}
	outgoing.URL.Path = cmp.Or(outgoing.URL.Path, "/")
	outgoing.URL.RawQuery = strings.ReplaceAll(r.query.Encode(), "+", "%20")
	maps.Copy(outgoing.Header, r.header)
	outgoing.Header.Set("User-Agent", "godel/"+version.String())
	// Otherwise net/http would decompress an object that is stored with Content-Encoding: gzip.
	outgoing.Header.Set("Accept-Encoding", "identity")
	skew := time.Duration(b.skew.Load())
	if err := b.sign(ctx, outgoing, r.body, time.Now().Add(skew)); err != nil {
		return reply{}, err
	}
	response, err := b.config.HTTPClient.Do(outgoing)
	if err != nil {
		return reply{}, &smithyhttp.RequestSendError{Err: err}
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return reply{response.Header, response.Body, response.ContentLength}, nil
	}
	defer response.Body.Close()
	refusal := &apiError{status: response.StatusCode, Code: strings.ReplaceAll(http.StatusText(response.StatusCode), " ", "")}
	_ = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(refusal) // the answer to a HEAD has no body
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil && (time.Until(date)-skew).Abs() > maxSkew {
		b.skew.Store(int64(time.Until(date)))
		refusal.skewed = response.StatusCode == http.StatusForbidden
	}
	return reply{}, refusal
}

func (b *bucket) sign(ctx context.Context, outgoing *http.Request, body []byte, at time.Time) error {
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	outgoing.Header.Set("X-Amz-Content-Sha256", hash)
	if b.config.Credentials == nil {
		return nil
	}
	credentials, err := b.config.Credentials.Retrieve(ctx)
	if err != nil {
		return fmt.Errorf("finding credentials for AWS: %w", err)
	}
	return signer.SignHTTP(ctx, credentials, outgoing, hash, b.service, b.config.Region, at)
}

// call returns the answer's header, and decodes its XML into result unless that is nil.
func (b *bucket) call(ctx context.Context, r request, result any) (header http.Header, err error) {
	err = b.retry(ctx, func() error {
		response, err := b.send(ctx, r)
		if err != nil {
			return err
		}
		defer response.body.Close()
		header = response.header
		body, err := io.ReadAll(response.body)
		if err != nil {
			return &smithyhttp.RequestSendError{Err: err}
		}
		// A request can fail after the status 200 has been sent.
		late := &apiError{status: http.StatusInternalServerError, Code: "InternalError", Message: "the answer is empty"}
		switch {
		case xml.Unmarshal(body, late) == nil:
			return late
		case result == nil:
			return nil
		case len(bytes.TrimSpace(body)) == 0:
			return late
		}
		return xml.Unmarshal(body, result)
	})
	return header, err
}

// retry repeats attempt as often and as late as the SDK's retryer says.
func (b *bucket) retry(ctx context.Context, attempt func() error) error {
	release := b.retryer.GetInitialToken()
	for count := 1; ; count++ {
		err := attempt()
		_ = release(err)
		refusal, refused := errors.AsType[*apiError](err)
		mayPass := refused && refusal.skewed || err != nil && b.retryer.IsErrorRetryable(err)
		if !mayPass || count >= b.retryer.MaxAttempts() {
			return err
		}
		var spent error
		if release, spent = b.retryer.GetRetryToken(ctx, err); spent != nil {
			return errors.Join(err, spent)
		}
		pause, unknown := b.retryer.RetryDelay(count, err)
		if unknown != nil {
			return errors.Join(err, unknown)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}
