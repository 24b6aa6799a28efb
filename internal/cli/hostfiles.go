package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/cli/configfile"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// readEnvFiles returns the variables of .env files, of which the last wins.
func readEnvFiles(paths []string) (map[string]string, error) {
	env := map[string]string{}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, api.Invalidf("env_file", "%v", err)
		}
		if err := errors.Join(configfile.ReadEnv(path, file, env), file.Close()); err != nil {
			return nil, err
		}
	}
	return env, nil
}

// absoluteCopies returns each PATH[:INSIDE] with both sides. A path keeps its place in the repository,
// or with no local repository its place in this folder. Any other goes to the top of the workspace.
func absoluteCopies(copies []string, repo string) (absolute []string, err error) {
	if len(copies) == 0 {
		return nil, nil
	}
	top, err := filepath.Abs(".")
	if filepath.IsAbs(repo) {
		top = repo
	}
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	if err != nil {
		return nil, err
	}
	if filepath.IsAbs(repo) {
		top = filepath.Clean(strings.TrimSuffix(top, subfolderOf(top)))
	}
	for _, entry := range copies {
		written, inside, _ := strings.Cut(entry, ":")
		host, err := locateCopy(written)
		if err != nil {
			return nil, err
		}
		place, err := filepath.Rel(top, host)
		if err != nil || !filepath.IsLocal(place) {
			place = filepath.Base(host)
		}
		if inside == "" {
			// As INSIDE, a folder of the workspace would take in a file, and ~ would be the home.
			inside = api.Workspace + "/" + filepath.ToSlash(place)
		}
		absolute = append(absolute, host+":"+inside)
	}
	return absolute, nil
}

// locateCopy resolves the links in a path's folders. One at its end keeps its name.
func locateCopy(written string) (string, error) {
	if written == "" {
		return "", api.Invalidf("copy", "name a PATH on this machine, as in --copy .env")
	}
	if rest, inHome := strings.CutPrefix(written, "~/"); inHome {
		written = filepath.Join(cmp.Or(os.Getenv("HOME"), "~"), rest)
	}
	host, err := filepath.Abs(written)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(host); errors.Is(err, fs.ErrNotExist) {
		return "", api.Invalidf("copy", "there is no file or folder %s", host)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(host))
	if err != nil {
		return "", api.Invalidf("copy", "%v", err)
	}
	return filepath.Join(dir, filepath.Base(host)), nil
}

// checkVolumes catches Docker's `-v PATH:INSIDE`, and says which flag does that here.
func checkVolumes(volumes []string, repo string) error {
	for _, entry := range volumes {
		name, inside, _ := api.SplitVolume(entry)
		if !api.IsHostPath(name) {
			continue
		}
		const notVolume = "%s is a path on the host, and -v takes a team's volume; "
		host, _ := filepath.Abs(name)
		mount := shellWords("--mount", strings.TrimSuffix(name+":"+inside, ":."))
		layout, isRepo := git.Locate(host)
		switch {
		case hosttool.IsSameFile(host, repo):
			return api.Invalidf("volume", notVolume+"leave it out, since --repo already gives the sandbox its own copy in %s, and --mount cannot show the repository again", name, api.Workspace)
		case isRepo && layout.WorkTree != "":
			return api.Invalidf("volume", notVolume+"`%s` gives the sandbox its own copy to work on in %s, and `%s` shows it read-only", name, shellWords("--repo", name), api.Workspace, mount)
		}
		return api.Invalidf("volume", notVolume+"`%s` shows it read-only, and --copy gives the sandbox a copy to write to", name, mount)
	}
	return nil
}
