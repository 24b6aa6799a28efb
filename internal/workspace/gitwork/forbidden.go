package gitwork

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"godel.dev/godel/internal/workspace/git"
)

// isShortName reports whether NTFS may know .gitmodules or .gitattributes under a name.
func isShortName(name string) bool {
	stem, number, _ := strings.Cut(name, "~")
	return len(number) == 1 && slices.Contains([]string{"gitmod", "gitatt", "gi7eba", "gi7d29"}, stem)
}

// whyForbidden says why a pull would refuse a commit that has the path, or returns "".
func whyForbidden(name string) string {
	if !strings.ContainsAny(name, "gG") {
		return ""
	}
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' }) {
		// This is the name as HFS+ and NTFS compare it.
		folded, _, _ := strings.Cut(strings.Map(func(r rune) rune {
			if unicode.Is(unicode.Cf, r) {
				return -1
			}
			return unicode.ToLower(r)
		}, part), ":")
		folded = strings.TrimRight(folded, " .")
		if folded == ".git" || folded == "git~1" || isShortName(folded) || (isSetting(folded) && folded != part) {
			return "some file systems take its name for one of git's own"
		}
	}
	return ""
}

func isSetting(name string) bool { return name == ".gitmodules" || name == ".gitattributes" }

// whyRefused says why a pull would refuse a commit that has this version of a file, or returns "".
func (r *repository) whyRefused(ctx context.Context, version git.Entry) (string, error) {
	name := path.Base(version.Path)
	if why := whyForbidden(version.Path); why != "" || !isSetting(name) || version.Mode == git.Gitlink {
		return why, nil
	}
	// Git's checks of these files change with its versions, so git itself is asked.
	tree, err := r.git.Feed(ctx, fmt.Sprintf("%s blob %s\t%s\n", version.Mode, version.ID, name), "mktree")
	if err != nil {
		return "", err
	}
	var pack bytes.Buffer
	if err := r.git.Pipe(ctx, strings.NewReader(lines([]string{tree, version.ID})), &pack, "pack-objects", "--stdout", "--quiet"); err != nil {
		return "", err
	}
	objects, err := os.MkdirTemp(r.private, "trial-")
	if err != nil {
		return "", err
	}
	if err = r.git.WithEnv("GIT_OBJECT_DIRECTORY="+objects).Pipe(ctx, &pack, io.Discard, "index-pack", "--stdin", strictly); isDamage(err) {
		return "git finds it unsafe", nil
	}
	return "", err
}
