package auditlog

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"godel.dev/godel/pkg/api"
)

const version = 1

// indexed is a record as a segment's second line lists it. That list is what lets a check name the
// very record that was changed.
type indexed struct {
	Sequence uint64 `json:"sequence"`
	Digest   string `json:"sha256"`
}

type index struct {
	Records []indexed `json:"records"`
}

var newline = []byte("\n")

func digest(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// PublicKey is as seals name it.
func PublicKey(key ed25519.PrivateKey) string {
	return hex.EncodeToString(key.Public().(ed25519.PublicKey))
}

// IsKey reports whether text has the form of a PublicKey.
func IsKey(text string) bool {
	key, err := hex.DecodeString(text)
	return err == nil && len(key) == ed25519.PublicKeySize
}

func encodeSeal(seal api.Seal) []byte {
	// Its one time came from JSON or from the bus, so it can be written.
	line, _ := api.Marshal(seal)
	return line
}

// Hash is what the next seal has as Previous. It is empty for the zero Seal.
func Hash(seal api.Seal) string {
	if seal.Segment == 0 {
		return ""
	}
	return digest(encodeSeal(seal))
}

// checkSeal accepts what one of the keys has signed.
func checkSeal(seal api.Seal, keys []string) error {
	if seal.Version != version {
		return fmt.Errorf("has version %d and this Godel reads version %d", seal.Version, version)
	}
	key, _ := hex.DecodeString(seal.Key)
	signature, _ := hex.DecodeString(seal.Signature)
	written := seal.Signature
	seal.Signature = ""
	if !IsKey(seal.Key) || written != hex.EncodeToString(signature) || !ed25519.Verify(key, encodeSeal(seal), signature) {
		return errors.New("does not match its signature")
	}
	if !slices.Contains(keys, seal.Key) {
		return fmt.Errorf("is signed by the key %s, which is not trusted", seal.Key)
	}
	return nil
}

func decodeSeal(line []byte, keys []string) (seal api.Seal, err error) {
	if json.Unmarshal(line, &seal) != nil {
		return seal, errors.New("the seal cannot be read")
	}
	if err := checkSeal(seal, keys); err != nil {
		return seal, fmt.Errorf("the seal %w", err)
	}
	if !bytes.Equal(line, encodeSeal(seal)) {
		return seal, errors.New("the seal was rewritten")
	}
	return seal, nil
}

// encodeSegment completes the seal, and returns it with the whole file.
func encodeSegment(seal api.Seal, key ed25519.PrivateKey, records []api.LogRecord) (api.Seal, []byte, error) {
	var listed index
	lines := make([][]byte, 2, len(records)+3)
	for _, record := range records {
		line, err := api.Marshal(record)
		if err != nil {
			return seal, nil, fmt.Errorf("record %d: %w", record.Sequence, err)
		}
		lines, listed.Records = append(lines, line), append(listed.Records, indexed{record.Sequence, digest(line)})
	}
	var err error
	if lines[1], err = api.Marshal(listed); err != nil {
		return seal, nil, err
	}
	last := records[len(records)-1]
	seal.Version, seal.First, seal.Last, seal.Until = version, records[0].Sequence, last.Sequence, last.Time.UTC()
	seal.Index, seal.Key = digest(lines[1]), PublicKey(key)
	seal.Signature = hex.EncodeToString(ed25519.Sign(key, encodeSeal(seal)))
	lines[0] = encodeSeal(seal)
	return seal, bytes.Join(append(lines, nil), newline), nil
}

// segment is a file whose seal and index are sound. Its lines have not been compared with them.
type segment struct {
	api.Seal
	index
	lines [][]byte
}

// decodeSegment leaves the seal zero unless that is sound.
func decodeSegment(content []byte, keys []string) (s segment, err error) {
	lines := bytes.Split(bytes.TrimSuffix(content, newline), newline)
	seal, err := decodeSeal(lines[0], keys)
	if err != nil {
		return s, err
	}
	if s.Seal = seal; len(lines) < 2 || digest(lines[1]) != seal.Index || json.Unmarshal(lines[1], &s.index) != nil {
		return s, fmt.Errorf("the index of the records %d to %d was changed", seal.First, seal.Last)
	}
	s.lines = lines[2:]
	return s, nil
}
