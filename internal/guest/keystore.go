package guest

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // The format has it as a checksum.
	"encoding/binary"
	"slices"
	"strconv"
)

// The libraries for Java's keystores bring crypto/x509, which is too heavy for the guest.

// jksCertificate comes before a certificate's length in JKS. pkcs12Certificate, the identifier of an
// X.509 bag, comes before two headers of DER in PKCS #12, the format of cacerts since Java 18.
const (
	jksCertificate    = "\x00\x05X.509"
	pkcs12Certificate = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
)

// certificatesInKeystore returns those that are not encrypted, which are all that Java reads with no password.
func certificatesInKeystore(store []byte) (certificates [][]byte) {
	for marker, gap := range map[string]int{jksCertificate: 4, pkcs12Certificate: 8} {
		for _, entry := range bytes.Split(store, []byte(marker))[1:] {
			// A certificate is a sequence with a length of two bytes.
			if der := entry[min(gap, len(entry)):]; len(der) >= 4 && der[0] == 0x30 && der[1] == 0x82 {
				if size := 4 + int(binary.BigEndian.Uint16(der[2:])); size <= len(der) {
					certificates = append(certificates, der[:size])
				}
			}
		}
	}
	return certificates
}

// encodeKeystore returns a trust store in JKS, which every Java reads, with the usual password changeit.
func encodeKeystore(certificates [][]byte) []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	slices.SortFunc(certificates, bytes.Compare)
	certificates = slices.CompactFunc(certificates, bytes.Equal)
	order := binary.BigEndian
	store := order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), uint32(len(certificates)))
	for index, certificate := range certificates {
		alias := "root-" + strconv.Itoa(index)
		store = append(order.AppendUint16(order.AppendUint32(store, trustedEntry), uint16(len(alias))), alias...)
		// The eight bytes are the entry's date.
		store = append(order.AppendUint64(store, 0), jksCertificate...)
		store = append(order.AppendUint32(store, uint32(len(certificate))), certificate...)
	}
	// The password is in UTF-16, and the words after it are the format's own.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...)) //nolint:gosec // As above.
	return append(store, sum[:]...)
}
