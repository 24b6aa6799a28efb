package guestwire

// A sandbox that must trust more than the public authorities gets these files before it is claimed.
const (
	// PublicDir is the part of PrivateDir that every user of the sandbox can read.
	PublicDir = PrivateDir + "/public"

	// BundleFile is for programs that take it in place of the system's roots, and ExtraFile for
	// those that add it to their own.
	BundleFile = PublicDir + "/ca-bundle.pem"
	ExtraFile  = PublicDir + "/ca-extra.pem"
	// NSSDir has ExtraFile's certificates as a database of NSS, and BrowserPolicyFile as a policy of Chromium.
	NSSDir            = PublicDir + "/nssdb"
	BrowserPolicyFile = PublicDir + "/chromium-policy.json"
	// JavaStoreFile is written by the guest, which adds the roots of the sandbox's own JDKs to BundleFile's.
	JavaStoreFile = PublicDir + "/cacerts"
)

// RootLinks maps the symbolic links that a sandbox's root has to their targets. A link whose target is
// missing does nothing. Of two files that set a policy, the one with the later name wins.
var RootLinks = map[string]string{
	"/etc/chromium/policies/managed/00-godel.json":               BrowserPolicyFile,
	"/etc/opt/chrome/policies/managed/00-godel.json":             BrowserPolicyFile,
	"/etc/opt/chrome_for_testing/policies/managed/00-godel.json": BrowserPolicyFile,
}
