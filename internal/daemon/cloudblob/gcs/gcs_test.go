package gcs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

// script stands in for the network, for the failures that an emulator does not have. tests/stores has the rest.
type script struct {
	responses []http.Response
	requests  []*http.Request
}

// RoundTrip repeats the last response once there are no others.
func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests = append(s.requests, r)
	return &s.responses[min(len(s.requests), len(s.responses))-1], nil
}

func scripted(responses ...http.Response) (*blob.Bucket, *script) {
	s := &script{responses: responses}
	return blob.NewBucket(&bucket{client: &http.Client{Transport: s}, server: "http://127.0.0.1", name: "b"}), s
}

// response takes the headers as pairs of name and value.
func response(status int, body string, header ...string) http.Response {
	made := http.Response{StatusCode: status, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	for index := 0; index < len(header); index += 2 {
		made.Header.Add(header[index], header[index+1])
	}
	return made
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	for name, test := range map[string]struct {
		do       func(context.Context, *blob.Bucket) error
		repeated bool
	}{
		"attributes": {func(ctx context.Context, b *blob.Bucket) error { _, err := b.Attributes(ctx, "k"); return err }, true},
		"read":       {func(ctx context.Context, b *blob.Bucket) error { _, err := b.ReadAll(ctx, "k"); return err }, true},
		"list":       {func(ctx context.Context, b *blob.Bucket) error { _, err := b.IsAccessible(ctx); return err }, true},
		"create": {func(ctx context.Context, b *blob.Bucket) error {
			return b.WriteAll(ctx, "k", nil, &blob.WriterOptions{IfNotExist: true})
		}, true},
		"write":  {func(ctx context.Context, b *blob.Bucket) error { return b.WriteAll(ctx, "k", nil, nil) }, false},
		"copy":   {func(ctx context.Context, b *blob.Bucket) error { return b.Copy(ctx, "k", "l", nil) }, false},
		"delete": {func(ctx context.Context, b *blob.Bucket) error { return b.Delete(ctx, "k") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, s := scripted(response(503, `{"error":{"message":"busy"}}`), response(429, ""), response(200, "{}"))
				err := test.do(t.Context(), b)
				if test.repeated {
					require.NoError(t, err)
					require.Len(t, s.requests, 3)
					return
				}
				require.ErrorContains(t, err, "503 Service Unavailable: busy")
				require.Len(t, s.requests, 1)
			})
		})
	}
}

func TestRetriesEndWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := scripted(response(500, ""))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := b.Attributes(ctx, "k")
		require.Equal(t, gcerrors.DeadlineExceeded, gcerrors.Code(err))
		require.ErrorContains(t, err, "500")
	})
}

// digits has the CRC32C e3069283.
const digits, digitsSum = "123456789", "crc32c=4waSgw=="

func TestABrokenReadGoesOnInTheSameGeneration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := response(200, digits, "X-Goog-Generation", "7", "X-Goog-Hash", "md5=x, "+digitsSum)
		broken.Body = io.NopCloser(io.MultiReader(strings.NewReader(digits[:4]), iotest.ErrReader(errors.New("tls: bad record MAC"))))
		b, s := scripted(broken, response(206, digits[4:]))
		content, err := b.ReadAll(t.Context(), "a b/c")
		require.NoError(t, err)
		require.Equal(t, digits, string(content))
		require.Equal(t, "/storage/v1/b/b/o/a%20b%2Fc?alt=media&generation=7", s.requests[1].URL.RequestURI())
		require.Equal(t, "bytes=4-", s.requests[1].Header.Get("Range"))
	})
}

func TestWrongBytesAreRefused(t *testing.T) {
	b, _ := scripted(response(200, "123456780", "X-Goog-Hash", digitsSum))
	damaged, err := b.NewReader(t.Context(), "k", nil)
	require.NoError(t, err)
	defer damaged.Close()
	_, err = io.ReadFull(damaged, make([]byte, len(digits)))
	require.ErrorContains(t, err, "CRC32C")

	b, _ = scripted(response(200, digits))
	_, err = b.NewRangeReader(t.Context(), "k", 4, 2, nil)
	require.ErrorContains(t, err, "ignored the range")

	b, _ = scripted(response(200, digits, "X-Goog-Stored-Content-Encoding", "gzip"))
	_, err = b.NewRangeReader(t.Context(), "k", 0, 4, nil)
	require.ErrorContains(t, err, "ignored the range")
}

func TestARefusalIsNotTakenForAMissingObject(t *testing.T) {
	b, _ := scripted(response(403, ""))
	_, err := b.ReadAll(t.Context(), "k")
	require.Equal(t, gcerrors.PermissionDenied, gcerrors.Code(err))
	require.Equal(t, gcerrors.PermissionDenied, gcerrors.Code(b.Delete(t.Context(), "k")))
}

func TestAnUploadSendsAgainWhatTheServerDidNotKeep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := scripted(response(200, "", "Location", "http://127.0.0.1/session"), response(503, ""),
			response(308, "", "Range", "bytes=0-99"), response(308, "", "Range", "bytes=0-199"), response(200, "{}"))
		require.NoError(t, b.WriteAll(t.Context(), "k", make([]byte, chunkUnit+1), &blob.WriterOptions{BufferSize: 1}))
		var ranges []string
		for _, r := range s.requests[1:] {
			ranges = append(ranges, r.Header.Get("Content-Range"))
		}
		require.Equal(t, []string{"bytes 0-262143/*", "bytes 0-262143/*", "bytes 100-262144/262145", "bytes 200-262144/262145"}, ranges)
	})
}

func TestACopyGoesOnUntilItIsDone(t *testing.T) {
	b, s := scripted(response(200, `{"rewriteToken":"more"}`), response(200, `{"done":true}`))
	require.NoError(t, b.Copy(t.Context(), "to", "from", nil))
	require.Equal(t, "/storage/v1/b/b/o/from/rewriteTo/b/b/o/to?rewriteToken=more", s.requests[1].URL.RequestURI())
}

func TestCredentials(t *testing.T) {
	tokens := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/token" {
			tokens++
			fmt.Fprint(w, `{"access_token":"made-up","expires_in":3600}`)
			return
		}
		fmt.Fprintf(w, `{"contentType":%q}`, r.Header.Get("Authorization"))
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "credentials.json")
	// With a file named, the library looks nowhere else.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("STORAGE_EMULATOR_HOST", "")
	var opener Opener
	_, _, err := opener.connect(t.Context(), "", false)
	require.ErrorContains(t, err, file)

	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{"type":"authorized_user","refresh_token":"made-up","token_uri":"%s/token"}`, server.URL), 0o600))
	for _, want := range []string{"Bearer made-up", "Bearer made-up", ""} {
		client, address, err := opener.connect(t.Context(), "", want == "")
		require.NoError(t, err)
		require.Equal(t, "https://storage.googleapis.com", address)
		echoed, err := (&bucket{client: client, server: server.URL}).Attributes(t.Context(), "k")
		require.NoError(t, err)
		require.Equal(t, want, echoed.ContentType)
	}
	require.Equal(t, 1, tokens)

	for text, want := range map[string]string{"gs://": "name of a bucket", "gs://b?region=x": `no parameter "region"`, "gs://b?anonymous=x": "neither"} {
		location, err := url.Parse(text)
		require.NoError(t, err)
		_, err = opener.OpenBucketURL(t.Context(), location)
		require.ErrorContains(t, err, want)
	}
}
