// Package cloudblob lets a snapshot store be opened at an s3:// or gs:// URL. The two SDKs are slow
// to compile, so only the server's main package imports it.
package cloudblob

import (
	_ "gocloud.dev/blob/gcsblob" // gs://
	_ "gocloud.dev/blob/s3blob"  // s3://
)
