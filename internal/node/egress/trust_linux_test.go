package egress_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/driver"
)

// The node's own authority stands behind boundURL, the one of --egress-ca behind companyURL, and
// one that the node does not know behind strangerURL.
const (
	boundURL    = "https://api.example.test/hello"
	companyURL  = "https://company.example.test/hello"
	strangerURL = "https://stranger.example.test:9443/hello"
)

func trustPolicy() egress.Policy {
	policy := withKey("api.example.test")
	policy.Allow = []string{"*.example.test"}
	return policy
}

// serveStranger returns the certificate of the stranger's authority.
func (n *node) serveStranger() []byte {
	other := &world{t: n.t, ports: n.ports}
	other.identity = other.certificate()
	other.serveTLS(9443, &http.Server{Handler: n.mux})
	return other.caPEM
}

const javaClient = `import java.net.URI; import java.net.http.*;
public class Get { public static void main(String[] urls) throws Exception { for (String url : urls) {
	var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", System.getenv("KEY")).build();
	var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
	System.out.print(response.version() + " " + response.body());
} } }`

const javaGreetings = "HTTP_2 hello from company.example.test\nHTTP_2 hello from api.example.test"

func TestJavaTrustsTheNode(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	n := newNode(t, false)
	n.serveStranger()
	b := n.spawn(trustPolicy(), n.hooks())
	b.require(t, "type javac", "default-jdk-headless")
	b.sh("echo '" + javaClient + "' > Get.java; javac Get.java")
	assert.Contains(t, b.sh("java Get "+companyURL+" "+boundURL), javaGreetings)
	assert.Equal(t, planted, n.lastCredentials())
	assert.Contains(t, b.fails("java Get "+strangerURL), "PKIX path")
	assert.Contains(t, b.sh("keytool -list -v -storepass changeit -keystore "+guestwire.JavaStoreFile), "CN=ISRG Root X1", "a public root")

	t.Run("Maven", func(t *testing.T) {
		b.require(t, "type mvn", "maven")
		const parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
		n.mux.HandleFunc("/maven/test/parent/1/parent-1.pom", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<project><modelVersion>4.0.0</modelVersion>"+parent+"<packaging>pom</packaging></project>")
		})
		assert.Contains(t, b.sh(`echo '<project><modelVersion>4.0.0</modelVersion><parent>`+parent+`</parent><artifactId>child</artifactId>
			<repositories><repository><id>central</id><url>https://api.example.test/maven</url></repository></repositories></project>' > pom.xml
			mvn -B validate`), "BUILD SUCCESS")
	})
	t.Run("Quietly", func(t *testing.T) {
		assert.Equal(t, javaGreetings, b.sh("unset JAVA_TOOL_OPTIONS; java Get "+companyURL+" "+boundURL))
		assert.Empty(t, b.sh("echo $JAVA_TOOL_OPTIONS"))
	})
}

func TestJavaInAnImageKeepsItsOwnRoots(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	hosttest.RequireProgram(t, "jlink", "default-jdk-headless")
	n := newNode(t, false)
	scratch := t.TempDir()
	run := func(command ...string) {
		output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	require.NoError(t, os.WriteFile(scratch+"/Get.java", []byte(javaClient), 0o600))
	require.NoError(t, os.WriteFile(scratch+"/stranger.pem", n.serveStranger(), 0o600))
	run("javac", scratch+"/Get.java")
	run("jlink", "--add-modules", "java.net.http,jdk.crypto.ec", "--output", scratch+"/jre")
	// The image gets the system's libraries that these need.
	run("chmod", "+x", scratch+"/jre/lib/server/libjvm.so", scratch+"/jre/lib/libzip.so")
	files := imagetest.Base(t, "bash", scratch+"/jre/lib/server/libjvm.so", scratch+"/jre/lib/libzip.so")
	for name := range files {
		if strings.Contains(name, scratch[1:]) {
			delete(files, name)
		}
	}
	require.NoError(t, filepath.WalkDir(scratch, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			files["opt/java"+strings.TrimPrefix(path, scratch)] = imagetest.File{Content: string(content), Mode: 0o755}
		}
		return err
	}))

	// Until Java 17 cacerts is JKS, and then PKCS #12 with no password.
	for _, format := range []string{"JKS", "PKCS12"} {
		store := filepath.Join(t.TempDir(), "cacerts")
		run("keytool", "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE",
			"-importcert", "-noprompt", "-file", scratch+"/stranger.pem", "-storetype", format, "-storepass", "changeit", "-keystore", store)
		content, err := os.ReadFile(store)
		require.NoError(t, err)
		root := t.TempDir()
		require.NoError(t, files.With(imagetest.Layer{"opt/java/jre/lib/security/cacerts": {Content: string(content)}}).Write(root, n.driver.Describe().LayerOwner))
		n.shape.Image, n.workspace.Trees = true, map[string]driver.Tree{"/": layer(root)}
		b := n.spawn(trustPolicy(), n.hooks())
		const get = "/opt/java/jre/bin/java -cp /opt/java Get "
		assert.Equal(t, javaGreetings+"\nHTTP_2 hello from stranger.example.test:9443", b.sh(get+companyURL+" "+boundURL+" "+strangerURL), format)

		// So it is for a snapshot's files in a sandbox that gets no authority.
		b.sh("rm -r " + guestwire.PublicDir)
		assert.Contains(t, b.sh(get+strangerURL), "hello from")
		assert.Contains(t, b.fails(get+companyURL), "PKIX path")
	}
}

func TestChromiumTrustsTheNode(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	n := newNode(t, false)
	n.serveStranger()
	n.mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		for _, address := range []string{companyURL, strangerURL} {
			fmt.Fprintf(w, `<script src="%s.js"></script>`, address)
		}
	})
	n.mux.HandleFunc("/hello.js", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/javascript")
		fmt.Fprintf(w, `document.write("greeted by %s")`, r.Host)
	})
	b := n.spawn(trustPolicy(), n.hooks())
	for name, browser := range map[string]struct{ program, setUp string }{
		"Browser":       {"chromium", ""},
		"HeadlessShell": {"chromium-headless-shell", ""},
		// Only the policy of guestwire.RootLinks reaches another user.
		"BrowserInAnotherHome": {"chromium", "export HOME=$(mktemp -d); "},
	} {
		t.Run(name, func(t *testing.T) {
			b.require(t, "type "+browser.program, browser.program)
			page := b.sh(browser.setUp + browser.program + ` --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
				--disable-component-update --disable-sync --user-data-dir=$(mktemp -d) --dump-dom https://api.example.test/page 2>/dev/null`)
			assert.True(t, strings.Contains(page, "greeted by company.example.test"), "%.500s", page)
			assert.NotContains(t, page, "greeted by stranger")
		})
	}
}

func TestTheUsersNSSDatabaseStillWorks(t *testing.T) {
	n := newNode(t, false)
	b := n.spawn(trustPolicy(), n.hooks())
	b.require(t, "type certutil", "libnss3-tools")
	const certutil = "certutil -d sql:$HOME/.pki/nssdb "
	b.sh(certutil + "-N --empty-password; echo '" + string(n.serveStranger()) + "' | " + certutil + "-A -n mine -t C,,")
	assert.Equal(t, 3, strings.Count(b.sh(certutil+"-L -h all"), " C,,"))
	// So it is for a snapshot's files in a sandbox that gets no authority.
	assert.Equal(t, 1, strings.Count(b.sh("rm -r "+guestwire.PublicDir+"; "+certutil+"-L -h all"), " C,,"))
}

func TestASandboxThatNeedsNoAuthorityGetsNothing(t *testing.T) {
	n := newNode(t, false)
	b := n.spawn(egress.Policy{}, n.hooks())
	assert.Empty(t, b.sh("ls -A /dev/shm; ls -d ~/.pki 2>/dev/null || true; echo $JAVA_TOOL_OPTIONS$SSL_CERT_FILE"))
}
