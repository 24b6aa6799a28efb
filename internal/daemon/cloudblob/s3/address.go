package s3

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// address is what decides where a bucket is.
type address struct {
	bucket, region string
	// endpoint is the URL of a server other than Amazon's usual one.
	endpoint                                          string
	pathStyle, plainHTTP, accelerate, fips, dualStack bool
}

// globalRegion is a name for the oldest endpoint, whose requests are signed for us-east-1.
const globalRegion = "aws-global"

// partitions has the domain of each of Amazon's clouds but the usual one, by how its regions' names begin.
var partitions = map[string]string{
	"cn-": "amazonaws.com.cn", "eusc-": "amazonaws.eu",
	"us-iso-": "c2s.ic.gov", "us-isob-": "sc2s.sgov.gov", "us-isof-": "csp.hci.ic.gov", "eu-isoe-": "cloud.adc-e.uk",
}

var (
	hostLabel = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)
	// directoryBucket finds the zone in the name of a bucket of S3 Express, or of its access point.
	directoryBucket = regexp.MustCompile(`^[a-z0-9-]+--([a-z0-9-]+)--xa?-s3$`)
)

// configure adds what the URL, the environment and AWS's files say. The first of them to say something wins.
func (a *address) configure(ctx context.Context, config aws.Config) {
	a.region = config.Region
	var endpoint string
	ignoreEndpoints := false
	for _, source := range slices.Backward(config.ConfigSources) {
		if source, ok := source.(interface {
			GetUseFIPSEndpoint(context.Context) (aws.FIPSEndpointState, bool, error)
			GetUseDualStackEndpoint(context.Context) (aws.DualStackEndpointState, bool, error)
		}); ok {
			if state, found, _ := source.GetUseFIPSEndpoint(ctx); found {
				a.fips = state == aws.FIPSEndpointStateEnabled
			}
			if state, found, _ := source.GetUseDualStackEndpoint(ctx); found {
				a.dualStack = state == aws.DualStackEndpointStateEnabled
			}
		}
		if source, ok := source.(interface {
			GetServiceBaseEndpoint(context.Context, string) (string, bool, error)
		}); ok {
			if own, found, _ := source.GetServiceBaseEndpoint(ctx, "S3"); found {
				endpoint = own
			}
		}
		if source, ok := source.(interface {
			GetIgnoreConfiguredEndpoints(context.Context) (bool, bool, error)
		}); ok {
			if ignore, found, _ := source.GetIgnoreConfiguredEndpoints(ctx); found {
				ignoreEndpoints = ignore
			}
		}
	}
	// The variable for all services beats a file's setting for S3.
	if endpoint == "" || os.Getenv("AWS_ENDPOINT_URL") != "" && os.Getenv("AWS_ENDPOINT_URL_S3") == "" {
		endpoint = aws.ToString(config.BaseEndpoint)
	}
	if a.endpoint == "" && !ignoreEndpoints {
		a.endpoint = endpoint
	}
}

// resolve returns the bucket's URL without a final slash, and the service that requests to it are signed for.
func (a *address) resolve() (location, service string, err error) {
	// The region is part of each signature, and of the name of Amazon's host.
	if a.region == "" || a.endpoint == "" && !hostLabel.MatchString(a.region) {
		return "", "", fmt.Errorf("%q is no region; give one with ?region= or AWS_REGION", a.region)
	}
	server, service := &url.URL{Scheme: "https"}, "s3"
	if a.endpoint == "" {
		if a.accelerate && (a.fips || a.pathStyle || !hostLabel.MatchString(a.bucket)) {
			return "", "", errors.New("accelerate goes with neither fips, use_path_style nor a bucket whose name has dots")
		}
		server.Host, service = a.amazonHost()
	} else if server, err = url.Parse(a.endpoint); err != nil || server.Host == "" {
		return "", "", fmt.Errorf("the endpoint %q is not a URL like https://s3.example.com", a.endpoint)
	}
	inHost := service != "s3" || a.fitsInHost(server)
	if a.plainHTTP {
		server.Scheme = "http"
	}
	if inHost {
		server.Host = a.bucket + "." + server.Host
		return strings.TrimSuffix(server.String(), "/"), service, nil
	}
	return strings.TrimSuffix(server.String(), "/") + "/" + escapePath(a.bucket), service, nil
}

// fitsInHost reports whether the bucket's name goes in front of the server's, and not in the path.
func (a *address) fitsInHost(server *url.URL) bool {
	if a.pathStyle || net.ParseIP(server.Hostname()) != nil {
		return false
	}
	// Only over TLS do dots matter, since the name would not match the server's certificate.
	if server.Scheme == "http" {
		return hostLabel.MatchString(strings.ReplaceAll(a.bucket, ".", "-"))
	}
	return hostLabel.MatchString(a.bucket)
}

func (a *address) amazonHost() (host, service string) {
	domain := "amazonaws.com"
	for prefix, other := range partitions {
		if strings.HasPrefix(a.region, prefix) {
			domain = other
		}
	}
	name, zone, region := "s3", "", "."+a.region
	service = "s3"
	if match := directoryBucket.FindStringSubmatch(a.bucket); match != nil {
		name, zone, service = "s3express", "-"+match[1], "s3express"
	} else if a.accelerate {
		name, region = "s3-accelerate", ""
	}
	if a.region == globalRegion {
		region = ""
	}
	if a.fips {
		name += "-fips"
	}
	name += zone
	if a.dualStack {
		name += ".dualstack"
	}
	return name + region + "." + domain, service
}
