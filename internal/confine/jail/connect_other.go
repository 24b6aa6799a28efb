//go:build !linux

package jail

// InterceptConnects does nothing on this platform.
func InterceptConnects(Connector) {}
