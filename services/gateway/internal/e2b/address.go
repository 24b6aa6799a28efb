package e2b

import (
	"strings"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// To E2B's clients a sandbox's id is also the address of its public ports. Godel's own id is in every
// fact, so such a sandbox's is followed by secretMark and a secret. The whole must fit a DNS label.
const (
	secretMark   = "x"
	secretDigits = 24
)

// bareID has no dash, which in a host's name would end the port.
func bareID(native string) string { return strings.ReplaceAll(native, "-", "") }

// nativeID is "" for what is not the id or the address of a sandbox.
func nativeID(public string) string {
	bare, _, _ := strings.Cut(public, secretMark)
	digits, found := strings.CutPrefix(bare, "sb")
	if !found || !api.IsSandboxID(api.SandboxPrefix+digits) {
		return ""
	}
	return api.SandboxPrefix + digits
}

// digest is the same for a subject each time, and tells nothing of it.
func (s *Server) digest(kind purpose, subject string) string {
	return strings.TrimPrefix(s.signerFor(kind).Sign(subject), subject+".")[:secretDigits]
}

func (s *Server) addressOf(native string) string {
	return bareID(native) + secretMark + s.digest(forAddress, native)
}

func (s *Server) isAddress(public string) bool {
	return httpapi.SameToken(public, s.addressOf(nativeID(public)))
}

// publicIDOf is the address of a sandbox with public ports, unless the caller may reach no ports.
func (c *call) publicIDOf(s *sandbox) string {
	if !s.hasPublicPorts() || c.caller.Role == api.RoleViewer {
		return bareID(s.ID)
	}
	return c.addressOf(s.ID)
}

func (s *sandbox) hasPublicPorts() bool { return s.ours && !s.note.Private }
