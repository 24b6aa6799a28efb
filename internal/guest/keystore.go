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
	// The checksum covers the password in UTF-16 and two words of the format's own, and then the store.
	const salt, entryOverhead = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite", 40
	size := 2*len(salt) + sha1.Size
	for _, certificate := range certificates {
		size += entryOverhead + len(certificate)
	}
	order, store := binary.BigEndian, append(make([]byte, 0, size), salt...)
	store = order.AppendUint32(order.AppendUint32(order.AppendUint32(store, magic), version), uint32(len(certificates)))
	for index, certificate := range certificates {
		alias := "root-" + strconv.Itoa(index)
		store = append(order.AppendUint16(order.AppendUint32(store, trustedEntry), uint16(len(alias))), alias...)
		// The eight bytes are the entry's date.
		store = append(order.AppendUint64(store, 0), jksCertificate...)
		store = append(order.AppendUint32(store, uint32(len(certificate))), certificate...)
	}
	sum := sha1.Sum(store) //nolint:gosec // As above.
	return append(store[len(salt):], sum[:]...)
}
