package s3

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

// script stands in for the network, for what an emulator does not have. tests/stores has the rest.
type script struct {
	responses []http.Response
	requests  []*http.Request
}

// Do repeats the last response once there are no others.
func (s *script) Do(r *http.Request) (*http.Response, error) {
	s.requests = append(s.requests, r)
	return &s.responses[min(len(s.requests), len(s.responses))-1], nil
}

// response takes the headers as pairs of name and value.
func response(status int, body string, header ...string) http.Response {
	made := http.Response{StatusCode: status, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	for index := 0; index < len(header); index += 2 {
		made.Header.Add(header[index], header[index+1])
	}
	return made
}

// useOnly clears AWS's variables and sets those given as NAME=VALUE. With keys there, the SDK looks for none.
func useOnly(t *testing.T, variables ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range append(variables, "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func openText(t *testing.T, text string) (*bucket, error) {
	location, err := url.Parse(text)
	require.NoError(t, err)
	return open(t.Context(), location)
}

func scripted(t *testing.T, options string, responses ...http.Response) (*blob.Bucket, *script) {
	useOnly(t)
	b, err := openText(t, "s3://logs?region=us-east-1&endpoint=http://127.0.0.1"+options)
	require.NoError(t, err)
	s := &script{responses: responses}
	b.config.HTTPClient = s
	return blob.NewBucket(b), s
}

// But for the IP address, these are where the SDK's own client sends its requests.
func TestAddresses(t *testing.T) {
	for _, test := range []struct{ location, variables, want, service string }{
		{location: "logs?region=eu-west-1", want: "https://logs.s3.eu-west-1.amazonaws.com"},
		{location: "logs?region=cn-north-1", want: "https://logs.s3.cn-north-1.amazonaws.com.cn"},
		{location: "logs?region=aws-global", want: "https://logs.s3.amazonaws.com"},
		{location: "a.b.c", want: "https://s3.us-east-1.amazonaws.com/a.b.c"},
		{location: "logs?fips=true&dualstack=true", want: "https://logs.s3-fips.dualstack.us-east-1.amazonaws.com"},
		{location: "logs?accelerate=true&disable_https=true", want: "http://logs.s3-accelerate.amazonaws.com"},
		{location: "b--use1-az4--x-s3", want: "https://b--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com", service: "s3express"},
		{location: "a.b.c?endpoint=http://x.test:9000/", want: "http://a.b.c.x.test:9000"},
		{location: "logs?endpoint=https://x.test/base&use_path_style=true", want: "https://x.test/base/logs"},
		{location: "logs?endpoint=https://x.test&hostname_immutable=true", want: "https://x.test/logs"},
		{location: "logs?endpoint=http://127.0.0.1:9000", want: "http://127.0.0.1:9000/logs"},
		{location: "logs", variables: "AWS_USE_FIPS_ENDPOINT=true", want: "https://logs.s3-fips.us-east-1.amazonaws.com"},
		{location: "logs", variables: "AWS_ENDPOINT_URL=https://all.test", want: "https://logs.all.test"},
		{location: "logs", variables: "AWS_ENDPOINT_URL=https://all.test AWS_ENDPOINT_URL_S3=https://s3.test", want: "https://logs.s3.test"},
		{location: "logs?endpoint=https://x.test", variables: "AWS_ENDPOINT_URL_S3=https://s3.test", want: "https://logs.x.test"},
		{location: "logs", variables: "AWS_ENDPOINT_URL=https://all.test AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", want: "https://logs.s3.us-east-1.amazonaws.com"},
	} {
		useOnly(t, strings.Fields("AWS_REGION=us-east-1 "+test.variables)...)
		b, err := openText(t, "s3://"+test.location)
		require.NoError(t, err)
		require.Equal(t, test.want, b.url)
		require.Equal(t, cmp.Or(test.service, "s3"), b.service)
	}
	useOnly(t)
	for location, want := range map[string]string{
		"": "name of a bucket", "logs": "no region", "logs?region=x.test/": "no region", "logs?region=auto&endpoint=x.test": "not a URL",
		"logs?use_path_style=x": "neither", "logs?ssetype=x": "none of", "logs?colour=red": "unknown", "a.b?region=auto&accelerate=true": "accelerate",
	} {
		_, err := openText(t, "s3://"+location)
		require.ErrorContains(t, err, want)
	}
}

func TestSigningAndEncryption(t *testing.T) {
	b, s := scripted(t, "&ssetype=AWS:KMS&kmskeyid=key", response(200, ""), response(200, "<CopyObjectResult/>"))
	require.NoError(t, b.WriteAll(t.Context(), "a b", []byte("123456789"), nil))
	require.NoError(t, b.Copy(t.Context(), "c", "a b", nil))
	for _, r := range s.requests {
		require.Regexp(t, `^AWS4-HMAC-SHA256 Credential=dummy/\d+/us-east-1/s3/`, r.Header.Get("Authorization"))
		require.Equal(t, "aws:kms", r.Header.Get("X-Amz-Server-Side-Encryption"))
		require.Equal(t, "key", r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"))
	}
	require.Equal(t, digitsSum, s.requests[0].Header.Get(checksumHeader))
	require.Equal(t, "logs/a%20b", s.requests[1].Header.Get("X-Amz-Copy-Source"))

	b, s = scripted(t, "&anonymous=true&request_checksum_calculation=when_required", response(200, ""))
	require.NoError(t, b.WriteAll(t.Context(), "k", nil, nil))
	require.NotContains(t, s.requests[0].Header, "Authorization")
	require.NotContains(t, s.requests[0].Header, checksumHeader)
}

func TestRetries(t *testing.T) {
	done := func() http.Response { return response(200, "<CopyObjectResult/>") }
	for name, test := range map[string]struct {
		responses []http.Response
		requests  int
		want      gcerrors.ErrorCode
	}{
		"a passing fault":     {[]http.Response{response(503, "<Error><Code>SlowDown</Code></Error>"), done()}, 2, gcerrors.OK},
		"a lasting fault":     {[]http.Response{response(500, "")}, 3, gcerrors.Unknown},
		"an error after 200":  {[]http.Response{response(200, " <Error><Code>InternalError</Code></Error>"), done()}, 2, gcerrors.OK},
		"nothing after 200":   {[]http.Response{response(200, " ")}, 3, gcerrors.Unknown},
		"a refusal":           {[]http.Response{response(403, "<Error><Code>AccessDenied</Code></Error>")}, 1, gcerrors.PermissionDenied},
		"a missing object":    {[]http.Response{response(404, "")}, 1, gcerrors.NotFound},
		"a clock that is off": {[]http.Response{response(403, "", "Date", "Sun, 02 Jan 2000 12:00:00 GMT"), done()}, 2, gcerrors.OK},
	} {
		t.Run(name, func(t *testing.T) {
			b, s := scripted(t, "", test.responses...)
			synctest.Test(t, func(t *testing.T) {
				require.Equal(t, test.want, gcerrors.Code(b.Copy(t.Context(), "to", "from", nil)))
				require.Len(t, s.requests, test.requests)
				if date, err := http.ParseTime(test.responses[0].Header.Get("Date")); err == nil {
					signed, err := time.Parse("20060102T150405Z", s.requests[1].Header.Get("X-Amz-Date"))
					require.NoError(t, err)
					require.WithinDuration(t, date, signed, time.Minute)
				}
			})
		})
	}
}

func TestAWriteThatFailsAfterTheStatus200IsRepeated(t *testing.T) {
	b, s := scripted(t, "", response(200, "<Error><Code>InternalError</Code></Error>"), response(200, ""))
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, b.WriteAll(t.Context(), "k", []byte("chunk"), nil))
		require.Len(t, s.requests, 2)
	})
}

// digitsSum is the CRC32 of "123456789", cbf43926.
const digitsSum = "y/Q5Jg=="

func TestWrongBytesAreRefused(t *testing.T) {
	b, _ := scripted(t, "", response(200, "123456780", checksumHeader, digitsSum), response(200, "123456789"))
	_, err := b.ReadAll(t.Context(), "k")
	require.ErrorContains(t, err, "CRC32")
	_, err = b.NewRangeReader(t.Context(), "k", 4, 2, nil)
	require.ErrorContains(t, err, "ignored the range")
}

func TestAnUploadThatIsGivenUpLeavesNoParts(t *testing.T) {
	b, s := scripted(t, "", response(200, "<InitiateMultipartUploadResult><UploadId>7</UploadId></InitiateMultipartUploadResult>"), response(200, ""))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	writer, err := b.NewWriter(ctx, "k", &blob.WriterOptions{BufferSize: minPartSize})
	require.NoError(t, err)
	_, err = writer.Write(make([]byte, minPartSize+1))
	require.NoError(t, err)
	cancel()
	require.Error(t, writer.Close())
	var sent []string
	for _, r := range s.requests {
		sent = append(sent, r.Method+" "+r.URL.RequestURI())
	}
	require.Equal(t, []string{"POST /logs/k?uploads=", "PUT /logs/k?partNumber=1&uploadId=7", "DELETE /logs/k?uploadId=7"}, sent)
}
