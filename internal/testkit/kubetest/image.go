//go:build linux

package kubetest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

var imagePrograms = strings.Fields(`sh git git-lfs perl basename cat chmod cp cut date dd dirname env find grep head id ln ls mkdir mkfifo mktemp mv
	nohup od printf rm rmdir sed seq setsid sleep sort stat stty sync tail tar test touch tr true uname wc xargs yes`)

// writeImage makes an image of the host's own programs, since no registry can be reached.
func writeImage(archive, tag string, programs []string) error {
	files := map[string]string{}
	for _, name := range imagePrograms {
		files["/usr/bin/"+name] = Program(name)
	}
	for _, program := range programs {
		files["/usr/local/bin/"+filepath.Base(program)] = program
	}
	gitPrograms, err := run(exec.Command("git", "--exec-path"))
	if err != nil {
		return err
	}
	httpClient := filepath.Join(strings.TrimSpace(gitPrograms), "git-remote-http")
	files[httpClient] = httpClient
	// A static program makes ldd fail, and needs nothing.
	libraries, _ := exec.Command("ldd", slices.Collect(maps.Values(files))...).Output()
	for word := range strings.FieldsSeq(string(libraries)) {
		if filepath.IsAbs(word) && !strings.HasSuffix(word, ":") {
			files[word] = word
		}
	}
	folders, err := run(exec.Command("sh", "-ec", `git --exec-path; perl -le 'print for grep { !m(local|perl5|site|vendor) } @INC'`))
	if err != nil {
		return err
	}
	links := map[string]string{"/bin": "usr/bin"}
	for folder := range strings.FieldsSeq(folders) {
		_ = filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, _ error) error {
			if target, err := os.Readlink(path); err == nil && path != folder+"/" {
				links[path] = target
			} else if entry != nil && entry.Type().IsRegular() && isNeeded(path, entry) {
				files[path] = path
			}
			return nil
		})
	}
	layer, err := layerOf(files, links)
	if err != nil {
		return err
	}
	return writeArchive(archive, tag, layer)
}

// isNeeded leaves out git's servers and its other clients, and perl's tables.
func isNeeded(path string, entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && (info.Size() < 300<<10 || entry.Name() == "git") && !strings.Contains(path, "/unicore/") && !strings.Contains(path, "/Unicode/")
}

func layerOf(files, links map[string]string) ([]byte, error) {
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	err := addFile(writer, "etc/passwd", []byte("root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		content, failed := os.ReadFile(files[name])
		err = errors.Join(err, failed, addFile(writer, name[1:], content))
	}
	for name, target := range links {
		err = errors.Join(err, writer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name[1:], Linkname: target}))
	}
	err = errors.Join(err, writer.Close())
	return layer.Bytes(), err
}

func addFile(writer *tar.Writer, name string, content []byte) error {
	err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
	if err == nil {
		_, err = writer.Write(content)
	}
	return err
}

// writeArchive writes an image of one layer, as `docker save` would. Its entry point does for a pod's pause container.
func writeArchive(archive, tag string, layer []byte) error {
	file, err := os.Create(archive)
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
		"config": {"Env": ["PATH=/usr/local/bin:/usr/bin"], "Entrypoint": ["sleep", "infinity"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, tag)
	writer := tar.NewWriter(file)
	return errors.Join(addFile(writer, "layer.tar", layer), addFile(writer, "config.json", config), addFile(writer, "manifest.json", manifest), writer.Close(), file.Close())
}
