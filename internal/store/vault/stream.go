package vault

import (
	"errors"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// NewStreamKey returns a key as age writes it.
func NewStreamKey() (string, error) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return "", err
	}
	return identity.String(), nil
}

// SealStream compresses and encrypts all of content: zstd inside age, to an X25519 key.
func SealStream(to io.Writer, key string, content io.WriterTo) error {
	identity, err := age.ParseX25519Identity(key)
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(to, identity.Recipient())
	if err != nil {
		return err
	}
	packed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	if err != nil {
		return err
	}
	_, err = content.WriteTo(packed)
	return errors.Join(err, packed.Close(), encrypted.Close())
}

// OpenStream returns the content of a sealed stream, which fails to be read if it has been changed. Closing it closes from.
func OpenStream(from io.ReadCloser, key string) (io.ReadCloser, error) {
	identity, err := age.ParseX25519Identity(key)
	if err != nil {
		return nil, err
	}
	decrypted, err := age.Decrypt(from, identity)
	if err != nil {
		return nil, err
	}
	unpacked, err := zstd.NewReader(decrypted)
	return opened{unpacked, from}, err
}

type opened struct {
	*zstd.Decoder
	from io.Closer
}

func (o opened) Close() error {
	o.Decoder.Close()
	return o.from.Close()
}
