package gateway

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// What was handed out before an upgrade must still work after it.
func TestAPreviewTokenKeepsItsForm(t *testing.T) {
	g := &gateway{Config: Config{Token: "key"}}
	require.Equal(t, "e30.e0b14vt02cTFKCH2yEn97n79Oig", g.previewSigner().Sign("e30"))
}
