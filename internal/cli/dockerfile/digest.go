package dockerfile

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

func hashOf(parts ...any) string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(parts)
	return sumOf(sum)
}

func sumOf(sum hash.Hash) string { return hex.EncodeToString(sum.Sum(nil)[:16]) }

// describe writes all that a copy keeps of a file, but for its content and its time.
func describe(to io.Writer, header *tar.Header) {
	fmt.Fprintf(to, "%q %c %o %d %q %t\n", header.Name, header.Typeflag, header.Mode, header.Size, header.Linkname, buildstep.IsLoose(header))
}

// definition stands for all that the build depends on, apart from its context.
func (p *Plan) definition() string {
	var stamps []string
	for _, image := range p.images {
		stamps = append(stamps, stampOf(image))
	}
	return hashOf(buildstep.Version, p.texts, p.options.Target, p.options.Args, p.images, stamps, p.container, p.Setup)
}

// localImage returns the file or folder of an image that is on this host, without any tag.
func localImage(image string) (path string, isLocal bool) {
	if path, isLocal = api.ImagePath(image); !isLocal {
		return "", false
	}
	// Any colon may be the one before a tag.
	for shorter := path; strings.Contains(shorter, ":"); {
		if _, err := os.Lstat(shorter); err == nil {
			return shorter, true
		}
		shorter = shorter[:strings.LastIndex(shorter, ":")]
		path = shorter
	}
	return path, true
}

// stampOf changes when an image on this host is saved again.
func stampOf(image string) string {
	if path, isLocal := localImage(image); isLocal {
		for _, file := range []string{filepath.Join(path, "index.json"), path} {
			if info, err := os.Stat(file); err == nil {
				return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	return ""
}

// Digest changes when the environment that the plan builds does, and is cheap enough for every command. It has the
// files that COPY names, but not the contents of its folders outside .devcontainer. Those are mostly the project's
// code, which a sandbox gets from its checkout.
func (p *Plan) Digest() (string, error) {
	const largeFile = 1 << 20
	sum, buffer := sha256.New(), make([]byte, 32<<10)
	fmt.Fprintln(sum, p.definition())
	for at, source := range p.localSources {
		if err := source.context.walk(source.known(), func(file buildstep.File) error {
			if file.Typeflag == tar.TypeDir && !strings.Contains(file.Path+"/", "/.devcontainer/") {
				return fs.SkipDir
			}
			if describe(sum, file.Header); file.Size > largeFile {
				fmt.Fprintln(sum, file.ModTime.UnixNano())
				return nil
			}
			return file.CopyTo(sum, buffer)
		}); err != nil {
			return "", at.wrap(err)
		}
	}
	return sumOf(sum), nil
}

// Reach is what a build reads beyond its repository.
type Reach struct {
	// Paths are on this host, with their links resolved.
	Paths []string
	// Images, and features, are in registries. The node fetches them with its own credentials.
	Images []string
	// Variables are the names of the caller's own.
	Variables []string
}

// Reach says what the build reads outside a folder.
func (p *Plan) Reach(root string) Reach {
	reach, paths := Reach{}, slices.Clone(p.read)
	if p.container != nil {
		reach.Variables = p.container.localEnv
	}
	for _, feature := range p.features() {
		if feature.files.context == nil {
			reach.Images = append(reach.Images, feature.Ref)
			continue
		}
		paths = append(paths, feature.files.context.tree.Root)
		reach.Images = slices.AppendSeq(reach.Images, maps.Keys(feature.about.DependsOn))
	}
	if p.context != nil {
		paths = append(paths, p.context.tree.Root)
	}
	for _, image := range p.images {
		if path, isLocal := localImage(image); isLocal {
			paths = append(paths, path)
		} else if image != api.ScratchImage {
			reach.Images = append(reach.Images, image)
		}
	}
	for _, path := range paths {
		if path = realPath(path); !isWithin(path, realPath(root)) {
			reach.Paths = append(reach.Paths, path)
		}
	}
	for _, list := range []*[]string{&reach.Paths, &reach.Images, &reach.Variables} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
	return reach
}

func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func isWithin(path, folder string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}
