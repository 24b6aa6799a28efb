package egress_test

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/pkg/api"
)

var stars = strings.Repeat("*", len(planted))

// echoService gives the credentials back in every place that a call has.
type echoService struct {
	testpb.UnimplementedTestServiceServer
}

func credentialsOf(ctx context.Context) string {
	return strings.Join(slices.Concat(metadata.ValueFromIncomingContext(ctx, "authorization"), metadata.ValueFromIncomingContext(ctx, "key-bin")), ",")
}

func payload(text string) *testpb.Payload { return &testpb.Payload{Body: []byte(text)} }

func (echoService) UnaryCall(ctx context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	got := credentialsOf(ctx)
	echo := metadata.Pairs("echo", got, "echo-bin", "\x00"+got)
	_, _ = grpc.SetHeader(ctx, echo), grpc.SetTrailer(ctx, echo)
	return &testpb.SimpleResponse{Payload: payload(got + string(request.GetPayload().GetBody())), Username: fmt.Sprint(strings.Count(got, planted), " real")}, nil
}

// EmptyCall fails before it has sent a header, which makes a reply of trailers only.
func (echoService) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	failure, _ := status.New(codes.Unauthenticated, "not "+credentialsOf(ctx)).WithDetails(payload(credentialsOf(ctx)))
	return nil, failure.Err()
}

func (echoService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return nil //nolint:nilerr // The client has finished.
		}
		text := string(request.GetPayload().GetBody())
		if text == "bye" {
			return status.Error(codes.Aborted, "goodbye")
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: payload(credentialsOf(stream.Context()) + text)}); err != nil {
			return err
		}
	}
}

// grpcCaller is gRPC's own client and server, with the proxy between them.
type grpcCaller struct {
	*user
	testpb.TestServiceClient
	server *grpc.Server
	ctx    context.Context
}

func newGRPCCaller(t *testing.T, policy egress.Policy, encrypted bool) *grpcCaller {
	c := &grpcCaller{user: newUser(t, policy)}
	serverSide, clientSide := insecure.NewCredentials(), insecure.NewCredentials()
	if encrypted {
		serverSide, clientSide = credentials.NewServerTLSFromCert(&c.identity), credentials.NewTLS(&tls.Config{RootCAs: c.roots})
	}
	c.server = grpc.NewServer(grpc.Creds(serverSide))
	testpb.RegisterTestServiceServer(c.server, echoService{})
	listener := c.open(50051)
	go func() { _ = c.server.Serve(listener) }()
	t.Cleanup(c.server.Stop)
	// This is the way of a program that ignores HTTPS_PROXY.
	direct := listen(t, func(conn net.Conn) {
		_ = c.sandbox.Connect("api.example.test", 50051, func() {}, func() (net.Conn, error) { return conn, nil })
	})
	conn, err := grpc.NewClient("passthrough:///api.example.test:50051", grpc.WithTransportCredentials(clientSide),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", direct)
		}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	c.TestServiceClient, c.ctx = testpb.NewTestServiceClient(conn), metadata.AppendToOutgoingContext(ctx, "authorization", placeholder)
	return c
}

func withAndWithoutTLS(t *testing.T, test func(*testing.T, *grpcCaller)) {
	for name, encrypted := range map[string]bool{"TLS": true, "Plain": false} {
		policy := allow("internet")
		policy.Secrets = map[string]api.SecretBinding{"KEY": {Hosts: []string{"api.example.test"}, PlainHTTP: !encrypted}}
		t.Run(name, func(t *testing.T) { test(t, newGRPCCaller(t, policy, encrypted)) })
	}
}

func TestGRPCUnaryCalls(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, c *grpcCaller) {
		ctx := metadata.AppendToOutgoingContext(c.ctx, "key-bin", placeholder)
		for _, compressor := range []string{"identity", gzip.Name} {
			for _, text := range []string{"", strings.Repeat("x", 3<<20)} {
				var header, trailer metadata.MD
				reply, err := c.UnaryCall(ctx, &testpb.SimpleRequest{Payload: payload(text)}, grpc.UseCompressor(compressor), grpc.Header(&header), grpc.Trailer(&trailer))
				require.NoError(t, err)
				assert.Equal(t, "2 real", reply.GetUsername())
				assert.True(t, string(reply.GetPayload().GetBody()) == stars+","+stars+text, "%.80q", reply.GetPayload().GetBody())
				for _, echo := range []metadata.MD{header, trailer} {
					assert.Equal(t, []string{placeholder + "," + placeholder, "\x00" + stars + "," + stars}, slices.Concat(echo["echo"], echo["echo-bin"]))
				}
			}
		}
	})
}

func TestGRPCRepliesOfTrailersOnly(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, c *grpcCaller) {
		// A flush that races with the reply's end would spoil only some.
		for range 200 {
			var header metadata.MD
			_, err := c.EmptyCall(c.ctx, &testpb.Empty{}, grpc.Header(&header))
			failure := status.Convert(err)
			require.Equal(t, "Unauthenticated not "+stars, fmt.Sprint(failure.Code(), " ", failure.Message()))
			require.Empty(t, header)
			require.Len(t, failure.Details(), 1)
			require.Equal(t, stars, string(failure.Details()[0].(*testpb.Payload).GetBody()))
		}
	})
}

// chat starts a stream on which messages have gone both ways.
func (c *grpcCaller) chat() testpb.TestService_FullDuplexCallClient {
	stream, err := c.FullDuplexCall(c.ctx)
	require.NoError(c.t, err)
	// The end of a message could be the start of the value, and must arrive all the same.
	for _, text := range []string{"one", planted[:9], strings.Repeat("x", 1<<20)} {
		require.NoError(c.t, stream.Send(&testpb.StreamingOutputCallRequest{Payload: payload(text)}))
		reply, err := stream.Recv()
		require.NoError(c.t, err)
		require.True(c.t, string(reply.GetPayload().GetBody()) == stars+text, "%.80q", reply.GetPayload().GetBody())
	}
	return stream
}

func TestGRPCStreams(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, c *grpcCaller) {
		endedByClient, endedByServer, broken := c.chat(), c.chat(), c.chat()
		require.NoError(t, endedByClient.CloseSend())
		_, err := endedByClient.Recv()
		assert.ErrorIs(t, err, io.EOF)

		require.NoError(t, endedByServer.Send(&testpb.StreamingOutputCallRequest{Payload: payload("bye")}))
		_, err = endedByServer.Recv()
		assert.Equal(t, codes.Aborted, status.Code(err), err)

		c.server.Stop()
		_, err = broken.Recv()
		assert.Equal(t, codes.Unavailable, status.Code(err), err)
	})
}

func TestGRPCHearsWhyItIsRefused(t *testing.T) {
	c := newGRPCCaller(t, withKey("api.example.test"), true)
	_, err := c.UnaryCall(c.ctx, &testpb.SimpleRequest{})
	require.NoError(t, err)
	require.NoError(t, c.sandbox.SetPolicy(allow()))
	_, err = c.UnaryCall(c.ctx, &testpb.SimpleRequest{})
	assert.EqualError(t, err, "rpc error: code = PermissionDenied desc = godel: api.example.test:50051 is not allowed; the sandbox needs --allow api.example.test:50051")
}

func TestGRPCGetsTheProxysHeaders(t *testing.T) {
	for value, want := range map[string]string{api.SecretReference("KEY"): "1 real " + stars, "fixed": "0 real fixed"} {
		policy := allow("internet")
		policy.Headers = []api.Header{{Host: "api.example.test", Name: "authorization", Value: value}}
		c := newGRPCCaller(t, policy, true)
		reply, err := c.UnaryCall(c.ctx, &testpb.SimpleRequest{})
		require.NoError(t, err)
		assert.Equal(t, want, reply.GetUsername()+" "+string(reply.GetPayload().GetBody()))
		_, err = c.EmptyCall(c.ctx, &testpb.Empty{})
		assert.Equal(t, codes.Unauthenticated, status.Code(err), err)
	}
}

func TestMessagesKeepTheirFrames(t *testing.T) {
	message := func(flags byte, text string) string {
		return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(text)))) + text
	}
	var deflated bytes.Buffer
	packer := zlib.NewWriter(&deflated)
	fmt.Fprint(packer, planted)
	require.NoError(t, packer.Close())
	for _, test := range []struct{ contentType, header, encoding, body, want, failure string }{
		{"application/grpc-web+proto", "", "", message(0, planted) + message(0, "") + message(0x80, planted), message(0, stars) + message(0, "") + message(0x80, stars), ""},
		{"application/connect+json", "Connect-Content-Encoding", "deflate", message(3, deflated.String()), message(2, stars), ""},
		{"application/grpc", "Grpc-Encoding", "snappy", message(0, "a") + message(1, "opaque"), message(0, "a"), "could%20hide%20a%20secret"},
		{"application/grpc", "Grpc-Encoding", "deflate", message(1, planted), "", "damaged"},
		{"application/grpc", "", "", message(0, planted)[:20], message(0, planted)[:5], "unexpected%20EOF"},
	} {
		u := newHTTP2User(t)
		u.mux.HandleFunc("/call", func(w http.ResponseWriter, _ *http.Request) {
			if w.Header().Set("Content-Type", test.contentType); test.header != "" {
				w.Header().Set(test.header, test.encoding)
			}
			fmt.Fprint(w, test.body)
		})
		response, err := u.client.Do(u.request(t.Context(), http2Server+"/call", placeholder))
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, test.want, string(body))
		assert.Contains(t, response.Trailer.Get("Grpc-Message"), test.failure)
	}
}
