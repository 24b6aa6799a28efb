// Package nssdb writes the certificate database of NSS, in which Chromium looks for authorities on Linux.
package nssdb

import (
	"crypto/md5"  //nolint:gosec // NSS finds a certificate's trust by these hashes.
	"crypto/sha1" //nolint:gosec // As above.
	"crypto/x509"
	"encoding/asn1"
	"fmt"
)

// FileName is the name that NSS expects in the database's folder.
const FileName = "cert9.db"

// A row is an object of PKCS #11, and a column is one of its attributes, named by its number.
const (
	class, token, private, label, value = "a0", "a1", "a2", "a3", "a11"
	certificateType, issuer, serial     = "a80", "a81", "a82"
	subject, keyID, modifiable          = "a101", "a102", "a170"
	serverAuth, clientAuth, codeSigning = "ace536358", "ace536359", "ace53635a"
	email, stepUp, sha1Hash, md5Hash    = "ace53635b", "ace536360", "ace5363b4", "ace5363b5"
)

var columns = []string{
	class, token, private, label, value, certificateType, issuer, serial, subject, keyID, modifiable,
	serverAuth, clientAuth, codeSigning, email, stepUp, sha1Hash, md5Hash,
}

// The attributes' values.
const (
	yes, no                      = "\x01", "\x00"
	classCertificate, classTrust = "\x00\x00\x00\x01", "\xce\x53\x43\x53"
	typeX509                     = "\x00\x00\x00\x00"
	trustedDelegator, mustVerify = "\xce\x53\x43\x52", "\xce\x53\x43\x53"
)

// Encode returns a database in which the authorities are trusted to identify servers, and for nothing else.
// NSS must open it with the flags readOnly and noKeyDB: beside a key database it would want the trust to be signed.
func Encode(authorities []*x509.Certificate) []byte {
	var rows []map[string]string
	for index, authority := range authorities {
		number, _ := asn1.Marshal(authority.SerialNumber)
		bySHA1, byMD5 := sha1.Sum(authority.Raw), md5.Sum(authority.Raw) //nolint:gosec // As above.
		certificate := map[string]string{
			class: classCertificate, certificateType: typeX509, value: string(authority.Raw), subject: string(authority.RawSubject), keyID: string(bySHA1[:]),
		}
		trust := map[string]string{
			class: classTrust, serverAuth: trustedDelegator, clientAuth: mustVerify, codeSigning: mustVerify, email: mustVerify, stepUp: no,
			sha1Hash: string(bySHA1[:]), md5Hash: string(byMD5[:]),
		}
		for _, row := range []map[string]string{certificate, trust} {
			row[token], row[private], row[modifiable], row[label] = yes, no, no, fmt.Sprint("authority ", index+1)
			row[issuer], row[serial] = string(authority.RawIssuer), string(number)
			rows = append(rows, row)
		}
	}
	return encodeTable("nssPublic", columns, rows)
}
