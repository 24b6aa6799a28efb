package netrule

import (
	"maps"
	"slices"
)

// presets name single services. None has a host on which anybody can run a server, such as a
// cloud's object store.
var presets = map[string][]string{
	"npm":      {"registry.npmjs.org:443", "registry.yarnpkg.com:443", "repo.yarnpkg.com:443", "nodejs.org:443"},
	"pypi":     {"pypi.org:443", "files.pythonhosted.org:443"},
	"go":       {"proxy.golang.org:443", "sum.golang.org:443"},
	"cargo":    {"crates.io:443", "index.crates.io:443", "static.crates.io:443", "static.rust-lang.org:443"},
	"rubygems": {"rubygems.org:443", "index.rubygems.org:443"},
	"nuget":    {"api.nuget.org:443", "globalcdn.nuget.org:443"},
	"conda":    {"conda.anaconda.org:443", "repo.anaconda.com:443"},
	"maven": {
		"repo.maven.apache.org:443", "repo1.maven.org:443",
		"plugins.gradle.org:443", "plugins-artifacts.gradle.org:443", "services.gradle.org:443", "downloads.gradle.org:443",
	},
	"apt": {
		"deb.debian.org:80", "deb.debian.org:443", "security.debian.org:80", "security.debian.org:443",
		"archive.ubuntu.com:80", "archive.ubuntu.com:443", "*.archive.ubuntu.com:80", "security.ubuntu.com:80", "security.ubuntu.com:443",
		"ports.ubuntu.com:80", "ports.ubuntu.com:443",
	},
	"apk":      {"dl-cdn.alpinelinux.org:80", "dl-cdn.alpinelinux.org:443"},
	"packages": {"npm", "pypi", "go", "cargo", "maven", "rubygems", "nuget", "conda", "apt", "apk"},
	// The wrapper gets Gradle itself from GitHub's releases. A sandbox can also push to that host, so packages leaves it out.
	"gradle": {"maven", "github.com:443", "release-assets.githubusercontent.com:443"},

	"github": {
		"github.com:443", "github.com:22", "api.github.com:443", "codeload.github.com:443", "raw.githubusercontent.com:443",
		"objects.githubusercontent.com:443", "release-assets.githubusercontent.com:443",
		"uploads.github.com:443", "lfs.github.com:443", "github-cloud.githubusercontent.com:443",
	},
	"gitlab":    {"gitlab.com:443", "gitlab.com:22"},
	"bitbucket": {"bitbucket.org:443", "bitbucket.org:22", "api.bitbucket.org:443"},
	"git":       {"github", "gitlab", "bitbucket"},

	"anthropic":  {"api.anthropic.com:443"},
	"openai":     {"api.openai.com:443"},
	"gemini":     {"generativelanguage.googleapis.com:443"},
	"mistral":    {"api.mistral.ai:443"},
	"groq":       {"api.groq.com:443"},
	"deepseek":   {"api.deepseek.com:443"},
	"xai":        {"api.x.ai:443"},
	"openrouter": {"openrouter.ai:443"},
	"models":     {"anthropic", "openai", "gemini", "mistral", "groq", "deepseek", "xai", "openrouter"},

	// The agents' hosts for signing in are apart, so that a key bound to anthropic or openai goes only to the API.
	"claude-code": {"anthropic", "platform.claude.com:443", "claude.ai:443", "downloads.claude.ai:443"},
	"codex":       {"openai", "chatgpt.com:443", "auth.openai.com:443"},
}

// Presets lists the presets' names.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }
