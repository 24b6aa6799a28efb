package signed

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyATokenOfTheSameSignerIsValid(t *testing.T) {
	signer := Signer{Key: "key", Purpose: "test/v1"}
	token, err := signer.SignJSON("claim")
	require.NoError(t, err)
	var claim string
	require.True(t, signer.VerifyJSON(token, &claim))
	require.Equal(t, "claim", claim)

	for _, other := range []Signer{{Key: "other", Purpose: "test/v1"}, {Key: "key", Purpose: "other/v1"}, {Key: "key", Purpose: "test/v1", Hex: true}} {
		require.False(t, other.VerifyJSON(token, &claim), "%+v", other)
	}
	for _, bad := range []string{"", ".", "no dot", "x" + token, token + ".", token[:len(token)-1]} {
		_, valid := signer.Verify(bad)
		require.False(t, valid, bad)
	}

	payload, valid := signer.Verify(signer.Sign("with.dots"))
	require.True(t, valid)
	require.Equal(t, "with.dots", payload)
}
