package egress

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"godel.dev/godel/pkg/api"
)

const (
	// A compressed message is held whole, since its length comes first. maxCompressed is what
	// gRPC's clients take by default.
	maxCompressed   = 4 << 20
	maxDecompressed = 256 << 20
	// compressedFlag is in the first byte of a message's prefix.
	compressedFlag = 1

	grpcStatus, grpcMessage = "Grpc-Status", "Grpc-Message"
	grpcUnavailable         = "14"
)

var (
	grpcCodes = map[api.Code]string{api.CodeInvalid: "3", api.CodeForbidden: "7", api.CodeExhausted: "8"}

	decompressors = map[string]func(io.Reader) (io.ReadCloser, error){
		"gzip":    func(from io.Reader) (io.ReadCloser, error) { return gzip.NewReader(from) },
		"deflate": zlib.NewReader,
	}
)

// protocolOf returns the content type without the format of its messages, such as +proto.
func protocolOf(header http.Header) string {
	media, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	protocol, _, _ := strings.Cut(media, "+")
	return strings.ToLower(strings.TrimSpace(protocol))
}

func isGRPC(header http.Header) bool { return protocolOf(header) == "application/grpc" }

// hasMessages reports whether a body is made of gRPC's length-prefixed messages, as those of gRPC-Web
// and of Connect's streams are too.
func hasMessages(header http.Header) bool {
	return isGRPC(header) || protocolOf(header) == "application/grpc-web" || protocolOf(header) == "application/connect"
}

// isBinaryMetadata reports whether gRPC has a header's value in base64.
func isBinaryMetadata(name string) bool { return strings.HasSuffix(name, "-Bin") }

// maskMessages masks the secrets in each message of a response.
func (e *exchange) maskMessages(response *http.Response) {
	body := response.Body
	encoding := cmp.Or(response.Header.Get("Grpc-Encoding"), response.Header.Get("Connect-Content-Encoding"))
	next := func() (frame, error) {
		prefix := make([]byte, 5)
		if _, err := io.ReadFull(body, prefix); err != nil {
			return frame{}, err
		}
		message := frame{prefix, body, uint64(binary.BigEndian.Uint32(prefix[1:]))}
		switch {
		case prefix[0]&compressedFlag == 0:
			return message, nil
		case decompressors[encoding] != nil && message.size <= maxCompressed:
			return decompress(message, decompressors[encoding])
		case e.sent:
			return frame{}, fmt.Errorf("the server sent a message of %d bytes in the encoding %.20q, which could hide a secret; turn compression off", message.size, encoding)
		}
		return message, nil
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{&maskedFrames{next: next, masker: e.echoes.SameLengthStream()}, body}
}

// decompress unpacks twice, first to learn the length, so that only the compressed form is held.
func decompress(message frame, open func(io.Reader) (io.ReadCloser, error)) (frame, error) {
	packed, err := io.ReadAll(io.LimitReader(message.payload, int64(message.size)))
	if err != nil {
		return frame{}, err
	}
	var size int64
	measured, err := open(bytes.NewReader(packed))
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(measured, maxDecompressed+1))
	}
	if err != nil || size > maxDecompressed {
		return frame{}, errors.New("the server sent a compressed message that is damaged or too large")
	}
	plain, err := open(bytes.NewReader(packed))
	return frame{binary.BigEndian.AppendUint32([]byte{message.header[0] &^ compressedFlag}, uint32(size)), plain, uint64(size)}, err
}

// setGRPCStatus says why a call failed, in its header or its trailer.
func setGRPCStatus(header http.Header, err error) {
	header.Set(grpcStatus, cmp.Or(grpcCodes[api.AsError(err).Code], grpcUnavailable))
	header.Set(grpcMessage, url.PathEscape("godel: "+describe(err)))
}

// grpcBody ends with a status if the server breaks off. A client may try again after that, and
// would take the reset of its stream for an internal error.
type grpcBody struct {
	io.ReadCloser
	response *http.Response
	secrets  *exchange
}

func (b grpcBody) Read(into []byte) (int, error) {
	count, err := b.ReadCloser.Read(into)
	if err == nil || err == io.EOF {
		return count, err
	}
	if b.response.Trailer == nil {
		b.response.Trailer = http.Header{}
	}
	setGRPCStatus(b.response.Trailer, b.secrets.maskError(err))
	return count, io.EOF
}

// grpcWriter does not flush a header that has the call's status, which must end the stream.
type grpcWriter struct{ http.ResponseWriter }

func (w grpcWriter) FlushError() error {
	if w.Header().Get(grpcStatus) != "" {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w grpcWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
