package ociimage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/pkg/api"
)

const (
	parallelDownloads = 3
	// silenceTimeout is how long a registry may be silent.
	silenceTimeout = 2 * time.Minute
)

type registry struct {
	image  *Image
	puller *remote.Puller
	name   name.Repository
	// first is what the reference led to.
	first *remote.Descriptor
}

func (i *Image) pull(ctx context.Context, source string) (contents, error) {
	source = strings.TrimPrefix(source, "docker://")
	reference, err := name.ParseReference(source)
	if err == nil && isLoopback(reference.Context().RegistryStr()) {
		reference, err = name.ParseReference(source, name.Insecure)
	}
	if err != nil {
		return contents{}, errors.New("this is neither a registry's reference, such as debian:13 or ghcr.io/org/app:v1, nor an absolute path")
	}
	r := &registry{image: i, name: reference.Context()}
	credentials, err := authn.Resolve(ctx, authn.DefaultKeychain, r.name)
	if err != nil {
		return contents{}, api.Errorf(api.CodeInternal, "Docker's credentials for %s cannot be read on the node: %v", r.name.RegistryStr(), err)
	}
	connections := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: silenceTimeout / 4}).DialContext,
		TLSHandshakeTimeout: silenceTimeout / 4, ResponseHeaderTimeout: silenceTimeout, ForceAttemptHTTP2: true,
	}
	defer connections.CloseIdleConnections()
	if r.puller, err = remote.NewPuller(remote.WithAuth(credentials), remote.WithTransport(tlsOnly{connections}), remote.WithUserAgent("godel")); err != nil {
		return contents{}, err
	}
	i.report("Pulling %s", reference.Name())
	if r.first, err = r.puller.Get(ctx, reference); err != nil {
		return contents{}, r.explain(err)
	}
	return follow(ctx, r, []v1.Descriptor{{MediaType: r.first.MediaType, Digest: r.first.Digest}})
}

func (r *registry) manifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	if digest == r.first.Digest {
		return r.first.Manifest, nil
	}
	found, err := r.puller.Get(ctx, r.name.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	return found.Manifest, nil
}

func (r *registry) config(ctx context.Context, digest v1.Hash) (content []byte, err error) {
	err = r.readBlob(ctx, digest, func(stream io.Reader) error {
		content, err = readDocument(stream, "its configuration")
		return err
	})
	return content, err
}

func (r *registry) layers(ctx context.Context, wanted []v1.Descriptor) ([]*io.SectionReader, error) {
	blobs, firstUse := make([]*io.SectionReader, len(wanted)), map[v1.Hash]int{}
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(parallelDownloads)
	for index, layer := range wanted {
		if _, repeated := firstUse[layer.Digest]; !repeated {
			firstUse[layer.Digest] = index
			downloads.Go(func() (err error) {
				blobs[index], err = r.download(ctx, layer, fmt.Sprintf("Layer %d of %d", index+1, len(wanted)))
				return err
			})
		}
	}
	err := downloads.Wait()
	for index, layer := range wanted {
		blobs[index] = blobs[firstUse[layer.Digest]]
	}
	return blobs, err
}

func (r *registry) download(ctx context.Context, layer v1.Descriptor, title string) (blob *io.SectionReader, err error) {
	err = r.readBlob(ctx, layer.Digest, func(stream io.Reader) error {
		blob, err = r.image.spool(ctx, io.LimitReader(stream, layer.Size+1), func(done int64) {
			r.image.report("%s: %s of %s", title, megabytes(done), megabytes(layer.Size))
		})
		if err == nil && blob.Size() != layer.Size {
			return api.Errorf(api.CodeInvalid, "%s is damaged: it does not have the size that the manifest gives", layer.Digest)
		}
		return err
	})
	if err != nil {
		return blob, err
	}
	r.image.report("%s: downloaded %s", title, megabytes(layer.Size))
	return blob, nil
}

// readBlob hands read a stream that ends in an error unless it has the digest.
func (r *registry) readBlob(ctx context.Context, digest v1.Hash, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceTimeout, func() { cancel(fmt.Errorf("it sent nothing for %s", silenceTimeout)) })
	defer silence.Stop()
	blob, err := r.puller.Layer(ctx, r.name.Digest(digest.String()))
	if err != nil {
		return r.explain(err)
	}
	stream, err := blob.Compressed()
	if err == nil {
		defer stream.Close()
		err = read(watchedReader{ctx, stream, func(int) { silence.Reset(silenceTimeout) }})
	}
	return r.explain(err)
}

func (r *registry) explain(err error) error {
	if _, described := errors.AsType[*api.Error](err); described || err == nil {
		return err
	}
	server := r.name.RegistryStr()
	refusal, answered := errors.AsType[*transport.Error](err)
	if !answered {
		if _, unreachable := errors.AsType[*net.OpError](err); unreachable {
			return api.Errorf(api.CodeUnavailable, "the registry %s cannot be reached: %v", server, err)
		}
		return api.Errorf(api.CodeUnavailable, "reading from the registry %s failed: %v", server, err)
	}
	switch refusal.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return api.Errorf(api.CodeForbidden, "the registry %s refuses access, or has no such repository; if it is private, run `docker login %[1]s` as the user who runs godeld", server)
	case http.StatusNotFound:
		if refusal.Request != nil && !strings.Contains(refusal.Request.URL.Path, "/manifests/") {
			return api.Errorf(api.CodeNotFound, "the registry %s lacks a part of it: %v", server, err)
		}
		return api.Errorf(api.CodeNotFound, "the registry %s has no such repository, tag or digest", server)
	case http.StatusTooManyRequests:
		return api.Errorf(api.CodeRateLimited, "the registry %s limits how much is pulled; wait, or run `docker login %[1]s` as the user who runs godeld", server)
	}
	return api.Errorf(api.CodeUnavailable, "the registry %s failed: %v", server, err)
}

// tlsOnly holds for redirects and token servers too. The library would use plain HTTP on any private network.
type tlsOnly struct{ http.RoundTripper }

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !isLoopback(request.URL.Host) {
		return nil, errors.New("plain HTTP is used only on loopback")
	}
	return t.RoundTripper.RoundTrip(request)
}

func isLoopback(address string) bool {
	if server, _, err := net.SplitHostPort(address); err == nil {
		address = server
	}
	return address == "localhost" || net.ParseIP(strings.Trim(address, "[]")).IsLoopback()
}
