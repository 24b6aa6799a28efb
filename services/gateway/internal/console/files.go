package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

// web is served as it is written: there is no build step.
//
//go:embed web
var web embed.FS

const page = "index.html"

// types does not depend on the host's table, since a browser runs a module only under the right one.
var types = map[string]string{
	".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript", ".svg": "image/svg+xml",
}

// policy allows the console's own files and, by its hash, the import map, which has to be inline.
// Trusted Types with no policy make every way of turning a string into markup throw.
var policy = sync.OnceValue(func() string {
	content, _ := web.ReadFile("web/" + page)
	_, rest, _ := bytes.Cut(content, []byte(`<script type="importmap">`))
	importMap, _, _ := bytes.Cut(rest, []byte("</script>"))
	hash := sha256.Sum256(importMap)
	return "default-src 'none'; script-src 'self' 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
})

func serveFile(w http.ResponseWriter, r *http.Request) error {
	name := strings.TrimPrefix(r.URL.Path, root)
	if name == "" || r.URL.Path == signInPage {
		name = page
	}
	content, err := web.ReadFile("web/" + name)
	if err != nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return api.Errorf(api.CodeNotFound, "the console has no route %s %.200s", r.Method, r.URL.Path)
	}
	w.Header().Set("Content-Type", cmp.Or(types[path.Ext(name)], "text/plain")+"; charset=utf-8")
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return nil
}
