package ociimage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"godel.dev/godel/pkg/api"
)

// chooseTag returns the entries of a layout or an archive that are one image, perhaps for several
// platforms. Without a tag that is the only image, or else the one tagged "latest".
func chooseTag[Entry any](entries []Entry, tag string, namesOf func(Entry) []string) ([]Entry, error) {
	if len(entries) == 0 {
		return nil, errors.New("it holds no image")
	}
	differ := func(entries []Entry) bool {
		return slices.ContainsFunc(entries, func(entry Entry) bool { return !slices.Equal(namesOf(entry), namesOf(entries[0])) })
	}
	if tag == "" && !differ(entries) {
		return entries, nil
	}
	var chosen []Entry
	var all []string
	for _, entry := range entries {
		all = append(all, namesOf(entry)...)
		if slices.ContainsFunc(namesOf(entry), func(known string) bool { return isCalled(known, cmp.Or(tag, "latest")) }) {
			chosen = append(chosen, entry)
		}
	}
	listed := cmp.Or(strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", "), "none")
	switch {
	case chosen == nil && tag != "":
		return nil, api.Errorf(api.CodeNotFound, "it has no tag %s; its tags are: %s", tag, listed)
	case chosen == nil || differ(chosen):
		return nil, fmt.Errorf("it holds several images; after a colon, name one of: %s", listed)
	}
	return chosen, nil
}

// isCalled lets "app:v1", "docker.io/library/app:v1" and "v1" stand for the same image.
func isCalled(known, wanted string) bool {
	if known == wanted || strings.HasSuffix(known, ":"+wanted) {
		return true
	}
	first, firstErr := name.NewTag(known)
	second, secondErr := name.NewTag(wanted)
	return firstErr == nil && secondErr == nil && first.Name() == second.Name()
}
