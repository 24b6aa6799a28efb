// Package cloudblob lets gocloud.dev/blob open s3:// and gs:// URLs. The clouds' libraries for
// credentials are slow to compile, so only the server's main package imports it.
package cloudblob

import (
	"gocloud.dev/blob"

	"godel.dev/godel/internal/daemon/cloudblob/gcs"
	"godel.dev/godel/internal/daemon/cloudblob/s3"
)

func init() {
	blob.DefaultURLMux().RegisterBucket("gs", new(gcs.Opener))
	blob.DefaultURLMux().RegisterBucket("s3", s3.Opener{})
}
