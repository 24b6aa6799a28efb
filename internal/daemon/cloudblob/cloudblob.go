// Package cloudblob lets gocloud.dev/blob open s3:// and gs:// URLs. The AWS SDK is slow to compile,
// so only the server's main package imports it.
package cloudblob

import (
	"gocloud.dev/blob"
	_ "gocloud.dev/blob/s3blob" // s3://

	"godel.dev/godel/internal/daemon/cloudblob/gcs"
)

func init() { blob.DefaultURLMux().RegisterBucket("gs", new(gcs.Opener)) }
