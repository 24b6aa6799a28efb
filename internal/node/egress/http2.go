package egress

import (
	"bytes"
	"net/http"
)

// A stream's window is what the proxy holds for a reader that has stopped.
const (
	maxStreams     = 250
	requestWindow  = 256 << 10
	responseWindow = 1 << 20
)

var (
	// A connection's window has room for those of all its streams, so that a stalled one holds up no other.
	clientSideHTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: requestWindow, MaxReceiveBufferPerConnection: maxStreams * requestWindow,
	}
	serverSideHTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: responseWindow}

	onlyHTTP1     = protocols((*http.Protocols).SetHTTP1)
	eitherHTTP    = protocols((*http.Protocols).SetHTTP1, (*http.Protocols).SetHTTP2)
	onlyH2C       = protocols((*http.Protocols).SetUnencryptedHTTP2)
	clientPreface = []byte("PRI * HTTP/2.0")
)

func protocols(setters ...func(*http.Protocols, bool)) *http.Protocols {
	var chosen http.Protocols
	for _, set := range setters {
		set(&chosen, true)
	}
	return &chosen
}

// startsH2C reports whether a client's first bytes are those of HTTP/2 without TLS.
func startsH2C(early []byte) bool { return bytes.HasPrefix(early, clientPreface) }

// startsSettings reports whether a server's first bytes are an HTTP/2 SETTINGS frame: a length, the
// type 4, no flags and the stream 0. A gRPC server sends that without waiting for its client.
func startsSettings(early []byte) bool {
	return len(early) >= 9 && string(early[3:9]) == "\x04\x00\x00\x00\x00\x00"
}
