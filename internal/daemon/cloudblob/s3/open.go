// Package s3 is a gocloud.dev/blob driver for Amazon S3 and the servers that speak its protocol.
//
// The AWS SDK finds the configuration and the credentials, signs, and decides on retries. Its client for
// S3 is left out: that is 80,000 lines and about 15 CPU-seconds of a first build, for nine kinds of request.
// URLs cannot be signed, and buckets on Outposts cannot be reached.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	gocloudaws "gocloud.dev/aws"
	"gocloud.dev/blob"
)

// Opener opens s3://BUCKET. It takes the parameters of gocloud's own driver: use_path_style, disable_https,
// accelerate, ssetype and kmskeyid, and those of gocloud.dev/aws, such as region, endpoint and profile.
type Opener struct{}

// OpenBucketURL implements blob.BucketURLOpener.
func (Opener) OpenBucketURL(ctx context.Context, location *url.URL) (*blob.Bucket, error) {
	opened, err := open(ctx, location)
	if err != nil {
		return nil, err
	}
	return blob.NewBucket(opened), nil
}

func open(ctx context.Context, location *url.URL) (*bucket, error) {
	if location.Host == "" {
		return nil, errors.New("an s3:// URL needs the name of a bucket")
	}
	query := location.Query()
	where := address{bucket: location.Host, endpoint: query.Get("endpoint")}
	if err := where.takeSwitches(query); err != nil {
		return nil, err
	}
	encryption, err := takeEncryption(query)
	if err != nil {
		return nil, err
	}
	config, err := gocloudaws.V2ConfigFromURLParams(ctx, query)
	if err != nil {
		return nil, err
	}
	where.configure(ctx, config)
	b := &bucket{name: location.Host, config: config, encryption: encryption, retryer: config.Retryer()}
	if b.url, b.service, err = where.resolve(); err != nil {
		return nil, err
	}
	if config.Region == globalRegion {
		b.config.Region = "us-east-1"
	}
	if config.RetryMaxAttempts > 0 {
		b.retryer = retry.AddWithMaxAttempts(b.retryer, config.RetryMaxAttempts)
	}
	if config.HTTPClient == nil {
		b.config.HTTPClient = awshttp.NewBuildableClient()
	}
	if aws.IsCredentialsProvider(config.Credentials, aws.AnonymousCredentials{}) {
		b.config.Credentials = nil
	}
	return b, nil
}

// takeSwitches reads the parameters that are true or false, and removes those that gocloud.dev/aws does not know.
func (a *address) takeSwitches(query url.Values) error {
	for name, value := range map[string]*bool{
		"use_path_style": &a.pathStyle, "s3ForcePathStyle": &a.pathStyle, "disable_https": &a.plainHTTP, "accelerate": &a.accelerate,
	} {
		on, err := strconv.ParseBool(cmp.Or(query.Get(name), "false"))
		if err != nil {
			return fmt.Errorf("the parameter %s is %q, and neither true nor false", name, query.Get(name))
		}
		*value = *value || on
		query.Del(name)
	}
	if fixed, _ := strconv.ParseBool(query.Get("hostname_immutable")); fixed && a.endpoint != "" {
		a.pathStyle = true
	}
	return nil
}

// takeEncryption turns ssetype and kmskeyid into the headers of a request that makes an object.
func takeEncryption(query url.Values) (http.Header, error) {
	defer query.Del("ssetype")
	defer query.Del("kmskeyid")
	header := http.Header{}
	if kind := query.Get("ssetype"); kind != "" {
		kinds := []string{"AES256", "aws:kms", "aws:kms:dsse", "aws:fsx", "aws:backup"}
		index := slices.IndexFunc(kinds, func(known string) bool { return strings.EqualFold(known, kind) })
		if index < 0 {
			return nil, fmt.Errorf("the parameter ssetype is %q, and none of %s", kind, strings.Join(kinds, ", "))
		}
		header.Set("X-Amz-Server-Side-Encryption", kinds[index])
	}
	if key := query.Get("kmskeyid"); key != "" {
		header.Set("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", key)
	}
	return header, nil
}
